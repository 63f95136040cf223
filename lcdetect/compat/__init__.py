"""Replacements for cv2.CascadeClassifier, opencv_createsamples and opencv_traincascade."""
