"""Generates synthetic H&E slides and artifacts whose truth is exact."""
