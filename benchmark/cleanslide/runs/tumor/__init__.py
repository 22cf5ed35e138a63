"""Runs of the tumour track."""
