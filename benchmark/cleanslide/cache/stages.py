"""The stages that store their output in the cache, and the version of each.

A stage's version is part of its keys, and of the keys of every stage after it. Raise it whenever the stage would give
another output for the same input. tests/cache/test_stage_versions.py pins each version to fixed outputs.
"""

STAGE_VERSIONS = {
    "phantom": 2,  # Generated slides. Also raise phantom.recipes.VERSIONS, which is in the data set's digest.
    "injected": 1,  # Real slides with artifacts. Also raise phantom.injection.VERSION, for the same reason.
    "decoded": 1,  # How any slide's pixels are read. Only plain images are stored.
    "truth": 2,  # Annotations on the cell grid.
    "tissue": 2,  # Tissue masks.
    "layout": 2,  # Windows, patches and regions.
    "patches": 2,  # Clear space, ink and stain of patches.
    "extracted": 1,  # The tumour track's patches. Raising it makes users download deleted slides again.
    "tiles": 2,  # What encoders are given, and how their features are stored.
    "models": 1,  # What `fit` is given.
    "maps": 1,  # What `score` is given, and how its output is stitched.
    "supplied": 1,  # Maps from other tools, on the cell grid.
    "counts": 2,  # Cell counts, and frozen thresholds.
    "overlays": 3,  # Pictures, and what `apply` and `inspect` report for a slide.
    "traces": 1,  # Activations for `analyse`.
}
