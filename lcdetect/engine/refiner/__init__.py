"""Kernels that rescore candidate detections and regress their boxes.

A *block* is a (features, 64) uint8 array with the feature vectors of 64 candidates, one per SIMD lane.
"""
