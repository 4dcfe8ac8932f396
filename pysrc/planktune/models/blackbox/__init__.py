"""Models that give whole runs and show no rates: functions, legacy routines, linked and external programs."""
