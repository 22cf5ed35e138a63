"""The folder that `apply` writes to. It replaces only what it wrote itself, and nobody has changed since."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from cleanslide.cache.digests import file_digest
from cleanslide.cache.store import MARKER, write_atomically
from cleanslide.errors import BadInput, some
from cleanslide.runs.output import prove_writable
from cleanslide.userfiles import Strict, blaming, read_text

_LEDGER = ".applied.json"


class _Ledger(Strict):
    model: str
    slides: list[str]
    files: dict[str, list[str]]  # The SHA-256 that each may have.


@dataclass(frozen=True)
class Destination:
    path: Path
    model: str
    slides: list[str]
    names: Collection[str]  # Of all the files that may be written.

    def check(self) -> _Ledger:
        prove_writable(self.path)
        with blaming(file := self.path / _LEDGER):
            earlier = _Ledger.model_validate_json(read_text(file)) if file.exists() else None
        earlier = earlier or _Ledger(model=self.model, slides=[], files={})
        if earlier.model != self.model or set(earlier.slides) - set(self.slides):
            raise BadInput(
                f"{self.path}: holds results of another model or of other slides. Give --out another folder."
            )
        there = {name: self.path / name for name in self.names if (self.path / name).exists()}
        if theirs := [n for n, f in there.items() if not f.is_file() or file_digest(f) not in earlier.files.get(n, ())]:
            raise BadInput(f"{self.path}: has files of yours in the way: {some(theirs)}. Give --out another folder.")
        return earlier

    def write(self, files: Mapping[str, bytes | Path]) -> None:
        earlier = self.check()  # Again, since the work may have taken hours.
        sums = {
            name: file_digest(each) if isinstance(each, Path) else hashlib.sha256(each).hexdigest()
            for name, each in files.items()
        }
        with blaming(self.path):
            for folder in {(self.path / name).parent for name in files}.difference([self.path]):
                if not folder.exists():
                    write_atomically(folder / MARKER, b"")  # So that its pictures are never taken for slides.
            # The ledger goes first, and knows both forms, so that a killed run leaves nothing that seems a user's.
            known = earlier.files | {name: sorted({*earlier.files.get(name, ()), new}) for name, new in sums.items()}
            ledger = {"model": self.model, "slides": self.slides, "files": known}
            write_atomically(self.path / _LEDGER, json.dumps(ledger).encode())
            for name in earlier.files.keys() - self.names:  # Of a slide that has another name now.
                inside = (file := self.path / name).resolve().is_relative_to(self.path.resolve())
                if inside and file.is_file() and file_digest(file) in earlier.files[name]:
                    file.unlink()
            for name in self.names:
                if (content := files.get(name)) is None:
                    (self.path / name).unlink(missing_ok=True)
                else:
                    content = content.read_bytes() if isinstance(content, Path) else content
                    write_atomically(self.path / name, content, flush=False)
