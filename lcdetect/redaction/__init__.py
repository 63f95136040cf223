"""Redaction of heads: choosing the boxes to paint in each frame, and painting them."""
