"""A job's outputs."""
