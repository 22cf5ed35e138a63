"""Data sets: the card, the slide list, cases and folds."""
