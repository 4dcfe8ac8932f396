"""Fortran routines that are wrapped as they are, and run in other processes."""
