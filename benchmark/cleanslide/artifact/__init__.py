"""The artifact track: one-class detectors that map blur, folds, ink and bubbles on a slide."""
