"""Data sets, the pixels of their slides, and the truth about them."""
