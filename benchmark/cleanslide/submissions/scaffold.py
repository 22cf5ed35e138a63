"""Writes a new detector's folder."""

import re
from pathlib import Path
from typing import get_args

from cleanslide.builtin import built_in_names
from cleanslide.containers.recipe import RECIPE_FILE, REQUIREMENTS_FILE, STOCK, STOCK_IMAGES
from cleanslide.errors import BadInput
from cleanslide.protocol import TaskName
from cleanslide.userfiles import blaming

_TEMPLATE = Path(__file__).with_name("template")


def new(name: str | Path, *, task: str = "artifact") -> Path:
    """A working detector with its recipe, in a folder that does not exist yet or is empty."""
    if task not in get_args(TaskName):
        raise BadInput(f"--task {task}: the tasks are {' and '.join(get_args(TaskName))}.")
    folder = Path(name)
    own_name = folder.resolve().name
    if not re.fullmatch(r"\w[\w.-]{0,59}", own_name):
        raise BadInput(f"{folder}: name a detector with up to 60 letters, digits, dots, dashes and underscores.")
    if own_name in (*built_in_names("detectors", "detector.toml"), *STOCK_IMAGES):
        raise BadInput(f"{name}: is the name of a built-in detector or image. Choose another.")
    files = {
        "detector.py": (_TEMPLATE / task / "detector.py.txt").read_bytes(),
        "detector.toml": f'name = "{own_name}"\n'.encode() + (_TEMPLATE / task / "detector.toml.txt").read_bytes(),
    } | {file: (STOCK / "numpy" / file).read_bytes() for file in (RECIPE_FILE, REQUIREMENTS_FILE)}
    with blaming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(not file.name.startswith(".") for file in folder.iterdir()):
            raise BadInput(f"{folder}: is not empty. Choose another name.")
        for file, content in files.items():
            (folder / file).write_bytes(content)
    return folder
