"""`audit` compares the pools that the tissue methods would give, with no labels and no training."""
