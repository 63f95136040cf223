"""The detection pipeline: a sliding-window cascade scan, then refinement, calibration and non-maximum suppression."""
