"""A submitted detector and the process that it runs in: its manifest, weights, container, features and fits."""
