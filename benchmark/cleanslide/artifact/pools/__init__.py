"""Decides which parts of a slide are fitted on, which are scored, and which are counted."""
