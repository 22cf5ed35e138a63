"""The generated cohort: synthetic H&E slides whose truth is exact."""
