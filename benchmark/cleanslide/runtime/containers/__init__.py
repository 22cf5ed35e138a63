"""Builds images and runs programs in them, with Apptainer or SingularityCE."""
