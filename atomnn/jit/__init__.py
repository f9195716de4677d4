"""Compiling vector code with Numba, caching it and running it on threads."""
