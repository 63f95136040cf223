"""Detection in crowds: density estimation, the co-occurrence prior and multi-scale rescanning."""
