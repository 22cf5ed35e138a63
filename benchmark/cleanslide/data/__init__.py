"""Slides, annotations, data sets, tissue methods, generated slides and downloads."""
