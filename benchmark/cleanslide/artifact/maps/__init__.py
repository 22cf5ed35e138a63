"""Score maps on the cell grid, from a detector or another tool, and the rule that turns them into flags."""
