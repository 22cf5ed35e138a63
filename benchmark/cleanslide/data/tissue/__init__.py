"""The tissue methods, which find the tissue on a slide."""
