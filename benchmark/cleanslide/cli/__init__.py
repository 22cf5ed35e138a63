"""The command line. It only parses and prints, and each command is one call of the Python API."""
