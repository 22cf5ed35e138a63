"""Reads and validates users' TOML and JSON files, and reports their faults in short messages."""

import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from cleanslide.errors import BadInput

Name = Annotated[str, StringConstraints(min_length=1, max_length=120)]


class StrictModel(BaseModel):
    """Refuses unknown keys, since a misspelt setting would otherwise run with its default."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


Model = TypeVar("Model", bound=BaseModel)


@contextmanager
def as_bad_input(source: Path | str) -> Iterator[None]:
    """Turns a failure to read or validate into bad input that names its source."""
    try:
        yield
    except ValidationError as error:
        faults = [
            ": ".join(filter(None, [str(source), ".".join(map(str, fault["loc"])), _wording(fault["msg"])]))
            for fault in error.errors()
        ]
        raise BadInput(*faults[:10]) from None
    except UnicodeDecodeError:
        raise BadInput(f"{source}: not UTF-8 text. Save it as UTF-8 (in a spreadsheet: 'CSV UTF-8').") from None
    except OSError as error:
        raise BadInput(f"{source}: {error.strerror or error}.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{source}: not valid TOML: {error}.") from None


def _wording(message: str) -> str:
    return message.removeprefix("Value error, ").replace("Extra inputs are not permitted", "unknown key") + "."


def expand_home(name: str | Path) -> Path:
    """Expands `~`. Unlike `Path.expanduser`, it does not raise for a file named `~old.png`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def walk(folder: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Works like `os.walk`, but skips hidden files, follows links, and enters each folder only once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        again = (real := os.path.realpath(parent)) in seen
        seen.add(real)
        folders[:] = [] if again else sorted(name for name in folders if name[0] != ".")
        if not again:
            yield Path(parent), folders, [name for name in files if name[0] != "."]


def check_size(path: Path, limit_bytes: int, kind: str) -> None:
    with as_bad_input(path):
        if path.stat().st_size > limit_bytes:
            raise BadInput(f"{path}: larger than {limit_bytes // 10**6} MB, the limit for {kind}.")


def read_text(path: Path) -> str:
    with as_bad_input(path):
        return path.read_text(encoding="utf-8-sig")


def read_toml(path: Path, model: type[Model]) -> Model:
    with as_bad_input(path):
        return model.model_validate(tomllib.loads(read_text(path)))


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}.") from None
