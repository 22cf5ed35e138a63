"""Checks an install without extras. tox runs it in an environment of its own: `python plain_install.py SCRATCH`."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

SMOKE = Path(__file__).parent.parent / "leaderboards/smoke"
MAX_BYTES = 10**9
SCRATCH = Path(sys.argv[1])


def cleanslide(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "cleanslide", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


assert not any(map(find_spec, ("torch", "faiss", "gdown", "kagglesdk")))
size = sum(file.lstat().st_size for file in Path(sys.prefix).rglob("*") if not file.is_relative_to(SCRATCH))
print(f"The install takes {size / 1e6:.0f} MB.")
assert size <= MAX_BYTES

shutil.copytree(SMOKE, SCRATCH / "old", ignore=shutil.ignore_patterns("knn-*"))
cleanslide("run", "smoke", "--detector", "texture", "--out", SCRATCH / "new")
print(cleanslide("check", SCRATCH / "new", "--against", SCRATCH / "old"))

(SCRATCH / "maps").mkdir()
for picture in SCRATCH.glob("new/overlays/texture/*.png"):
    np.save(SCRATCH / "maps" / f"{picture.stem}.npy", np.random.default_rng(0).random((256, 384)))
cleanslide("score", "smoke", "--maps", SCRATCH / "maps", "--name", "noise", "--out", SCRATCH / "new")
cleanslide("board", SCRATCH / "new", "--out", SCRATCH / "site")
assert "| noise |" in (SCRATCH / "site/leaderboard.md").read_text()

assert 'pip install ".[torch]"' in cleanslide("run", "smoke", "--out", SCRATCH / "torch", status=2)
assert 'pip install ".[fetch]"' in cleanslide("fetch", "slideinspect", "--dry-run", status=2)
