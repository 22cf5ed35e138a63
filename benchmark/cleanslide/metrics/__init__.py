"""Metrics from counts, and the result file that holds both."""
