"""The tumour track's patches: from slides and polygons to a store that classifiers read."""
