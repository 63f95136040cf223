"""Detector evaluation: greedy matching, ROC and precision-recall curves, bootstrap intervals and reports."""
