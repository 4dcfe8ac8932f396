"""Kernels from Fortran that gfortran compiles, with derivatives from Tapenade."""
