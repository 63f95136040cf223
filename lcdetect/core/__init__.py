"""Shared infrastructure: boxes, errors, file I/O, threads and kernel compilation."""
