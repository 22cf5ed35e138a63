"""The detector's side of the wire. It is copied beside the detector, and needs only Python and NumPy."""

import sys

STARTUP_MODULES = frozenset(sys.modules)  # Python loaded these by itself, so the detector does not depend on them.
