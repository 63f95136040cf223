"""Viola-Jones scanning with Haar and LBP features, which are computed from integral images (summed-area tables)."""
