"""Plans of tasks, and the executors that run them on this machine or on Slurm."""
