"""Training of boosted cascades and their refiners from labeled images."""
