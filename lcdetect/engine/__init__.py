"""SIMD kernels that evaluate boosted cascades and refiners on images."""
