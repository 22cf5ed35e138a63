"""The end of another program's log, fit to be shown."""

import os
import re
from pathlib import Path

_BYTES, _LINES = 4000, 20


def tail_of(path: Path) -> str:
    with path.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _BYTES))
        lines = log.read().decode(errors="replace").splitlines()[-_LINES:]
    # Escape sequences would be obeyed by the reader's terminal.
    text = "".join("\n  | " + re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", line) for line in lines)
    return f"The end of its log:{text}" if text else "Its log is empty."
