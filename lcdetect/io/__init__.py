"""Readers and writers for images, video, labels, results, model files and the file formats of OpenCV."""
