"""`analyse` looks into a finished study: its figures, its fits' activations, and its adapters."""
