"""Counts cells against the truth. Every metric, interval and verdict is made from these counts."""
