"""Opens slide files and reads their pixels."""
