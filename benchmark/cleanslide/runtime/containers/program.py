"""Finds the installed container program, and limits the environment that it gets."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from cleanslide.errors import BadInput

# Naming what may pass is the only safe way: APPTAINER_BIND, APPTAINERENV_*, their SINGULARITY twins and the proxy
# variables all get past --containall --cleanenv.
_PASSED = ("HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "TMPDIR", "XDG_RUNTIME_DIR")
_PASSED_SETTINGS = ("TMPDIR", "CACHEDIR")
PREFIXES = ("APPTAINER", "SINGULARITY")


@dataclass(frozen=True)
class Program:
    path: Path
    version: str  # As it prints it, with its name.

    @property
    def is_apptainer(self) -> bool:
        """Apptainer installs a `singularity` too, so the file's name does not tell."""
        return self.version.startswith("apptainer")

    def environment(self, *also: str) -> dict[str, str]:
        names = [*_PASSED, *also, *(f"{prefix}_{name}" for prefix in PREFIXES for name in _PASSED_SETTINGS)]
        search_path = os.pathsep.join([str(self.path.parent), os.environ.get("PATH", os.defpath)])
        return {name: os.environ[name] for name in names if name in os.environ} | {"PATH": search_path}


def find_program(needed_by: str, otherwise: str = "") -> Program:
    found = shutil.which("apptainer") or shutil.which("singularity")
    if not found:
        raise BadInput(
            f"{needed_by} needs a container runtime, and neither apptainer nor singularity is on PATH. "
            f"Install one, or load its module. {otherwise}".strip()
        )
    version = subprocess.run([found, "--version"], capture_output=True, text=True).stdout.strip()
    return Program(Path(found).absolute(), version)
