"""The regression gate: new results against committed ones."""
