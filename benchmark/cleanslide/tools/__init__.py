"""The commands that put the other packages to work."""
