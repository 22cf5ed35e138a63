"""For those who write a detector and those who accept one: new, validate, build and verify."""
