"""The kernel table, which is all that a host knows of a model, and the sources of its kernels."""
