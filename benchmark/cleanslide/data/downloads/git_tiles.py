"""Takes a block of Deep Zoom tiles from a git repository at a fixed commit, and zips it. No other tile is sent."""

import io
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic import BaseModel, Field

from cleanslide.data.downloads.part import DownloadPlan, Part, Transfer
from cleanslide.data.downloads.transfer import TIMEOUT_S, FetchFailed, OnProgress, retry
from cleanslide.data.slides.deep_zoom import sum_of
from cleanslide.errors import BadInput
from cleanslide.outputs import write_atomically
from cleanslide.userfiles import as_bad_input

_TILES_PER_REQUEST = 400  # Progress is shown after each request.


class TileBlock(BaseModel):
    """The columns of slides.csv that say where a slide's tiles are."""

    repository: str = Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")
    commit: str = Field(pattern=r"^[0-9a-f]{40}$")
    level: int = Field(ge=0)
    first_column: int = Field(ge=0)
    first_row: int = Field(ge=0)
    columns: int = Field(ge=1, le=1000)
    rows: int = Field(ge=1, le=1000)
    tiles_bytes: int
    tiles_sha256: str = Field(pattern=r"^[0-9a-f]{64}$")

    def paths(self, image: str) -> list[str]:
        return [
            f"{image}_files/{self.level}/{self.first_column + column}_{self.first_row + row}.jpeg"
            for row in range(self.rows)
            for column in range(self.columns)
        ]


class _GitFailed(FetchFailed):
    pass


def git_tiles(part: Part) -> DownloadPlan:
    """The card's `id` is the name of the image in each repository, without `.dzi`."""
    if part.missing() and not shutil.which("git"):
        raise BadInput(f"{part.listing.name}: is fetched with git, which is not installed. Install it, or give --from.")
    transfers = []
    for path in part.missing():
        with as_bad_input(part.rows[path].place):
            block = TileBlock.model_validate(part.rows[path].extra)
        url = f"{(part.download.api or 'https://github.com').rstrip('/')}/{block.repository}"
        transfers.append(Transfer(path.name, block.tiles_bytes, partial(_take, url, part.download.id, block, path)))
    return DownloadPlan(transfers)


def _take(url: str, image: str, block: TileBlock, path: Path, on_progress: OnProgress) -> None:
    with tempfile.TemporaryDirectory() as folder:
        git = partial(_git, folder)

        def fetch(*options: str, wanted: Sequence[str]) -> None:
            arguments = "fetch", "--quiet", "--no-tags", "--filter=blob:none", *options, "--stdin", "origin"
            retry(lambda: git(*arguments, lines=wanted), also=(_GitFailed,))

        git("init", "--bare", "--quiet")
        git("remote", "add", "--", "origin", url)
        fetch("--depth=1", wanted=[block.commit])
        entries = (entry.split("\t", 1) for entry in git("ls-tree", "-rz", block.commit).decode().split("\0")[:-1])
        ids = {name: about.split()[2] for about, name in entries}
        tiles = block.paths(image)
        names = [f"{image}.dzi", *(name for name in ids if re.fullmatch(r"LICEN[CS]E[\w.]*", name)), *tiles]
        if absent := [name for name in names if name not in ids]:
            raise FetchFailed(f"{block.repository} has no {absent[0]} at its commit")
        files: dict[str, bytes] = {}
        for start in range(0, len(names), _TILES_PER_REQUEST):
            batch = names[start : start + _TILES_PER_REQUEST]
            fetch("--no-write-fetch-head", wanted=(wanted := [ids[name] for name in batch]))
            stream = io.BytesIO(git("cat-file", "--batch", lines=wanted))
            for name in batch:
                files[name] = stream.read(int(stream.readline().split()[2]) + 1)[:-1]
            on_progress(sum(map(len, files.values())))
    if sum_of(files[name] for name in tiles) != block.tiles_sha256:
        raise FetchFailed("the tiles that were sent do not have the published SHA-256 sum")
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    write_atomically(path, zipped.getvalue())


def _git(folder: str, *arguments: str, lines: Sequence[str] = ()) -> bytes:
    # The server is not told what we have, since it would then take that commit's files for ours too.
    settings = (
        "fetch.negotiationAlgorithm=noop",
        "http.lowSpeedLimit=1",
        f"http.lowSpeedTime={TIMEOUT_S[1]}",
        "gc.auto=0",
    )
    done = subprocess.run(
        ["git", f"--git-dir={folder}", *(word for each in settings for word in ("-c", each)), *arguments],
        input="".join(f"{line}\n" for line in lines).encode(),
        capture_output=True,
        env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().splitlines() or ["no cause given"]
        raise _GitFailed(f"git {arguments[0]} failed: {cause[-1].rstrip('.')}")
    return done.stdout
