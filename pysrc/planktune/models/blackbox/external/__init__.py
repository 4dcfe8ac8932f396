"""Models that are programs of their own."""
