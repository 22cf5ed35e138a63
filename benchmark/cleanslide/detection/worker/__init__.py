"""The detector's side of the wire. It is copied beside the detector, and needs only Python and NumPy."""
