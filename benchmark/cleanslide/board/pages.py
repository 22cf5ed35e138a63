"""Pages that work from disk, each one file with its pictures inside."""

import base64
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from cleanslide.cache.store import write_atomically


def data_uri(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_uri": data_uri, "percent": "{:.0%}".format, "thousands": "{:,}".format}
    return environment


def write_page(path: Path, template: str, **values: Any) -> Path:
    write_atomically(path, _templates().get_template(template).render(**values).encode(errors="replace"))
    return path
