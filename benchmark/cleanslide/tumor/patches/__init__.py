"""The tumour track's patches: how they are chosen, extracted, stored and served to classifiers."""
