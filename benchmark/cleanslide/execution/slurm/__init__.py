"""Runs a plan on a Slurm cluster."""
