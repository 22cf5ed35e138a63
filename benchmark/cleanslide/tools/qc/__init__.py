"""`fit` and `apply`: quality control of new slides, by a fitted detector with a frozen threshold."""
