"""Scanning with channel features: differences of pixels in gradient channels, as in Dollar's ACF detector."""
