"""The detector contract: manifests, the process that a detector runs in, and what crosses to it."""
