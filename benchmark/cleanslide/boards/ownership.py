"""Tells the files that a board wrote from its user's own."""

from pathlib import Path

from cleanslide.boards.pages import GENERATOR

_BEGINNINGS = {
    ".md": ("# Leaderboard: ",),
    ".csv": ("rank,rank.low,rank.high,tied_with,", "Arm,Seed,"),
    ".tex": ("\\begin{table}\\centering\\footnotesize\n\\caption{Results on ",),
}


def is_foreign(path: Path) -> bool:
    if path.suffix == ".png" or not path.exists():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(1000)
    return not (GENERATOR in start if path.suffix == ".html" else start.startswith(_BEGINNINGS[path.suffix]))
