"""Reads masks and outlines, and turns them into labels on the cell grid."""
