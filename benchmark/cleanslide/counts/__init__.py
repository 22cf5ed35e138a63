"""Cell counts against the truth: all that any metric, interval or verdict is made from."""
