"""Label file readers and writers: one module per format, plus format detection and image lookup."""
