"""Apptainer and SingularityCE: building images, and the command that shuts a detector inside one."""
