import os
import shutil
import time

import pytest

import cleanslide
from cleanslide.cache.pruning import PARTS
from cleanslide.cache.store import Entry
from cleanslide.errors import TaskFailed
from makers import cli, numbers


def age(folder, days):
    for path in [folder, *folder.rglob("*")]:
        os.utime(path, (time.time() - days * 86_400,) * 2, follow_symlinks=False)


def entry(cache, stage, name):
    return Entry(cache.place(stage, name)).ensure(lambda draft: (draft.path / "file").write_bytes(bytes(100_000)))


def test_pruning_takes_what_no_run_has_used_and_what_a_killed_one_left(cache):
    used, unused, image = entry(cache, "maps", "used"), entry(cache, "maps", "unused"), entry(cache, "images", "image")
    (mine := cache.root / "models/mine.pt").parent.mkdir()
    mine.write_text("a user's own")
    age(cache.root, 31)
    assert used.done
    (left := used.path.with_name(f"{used.key}.abc.partial")).mkdir()

    shown = cli("cache").stdout
    assert "would be removed" in shown
    assert unused.path.exists()
    (maps,) = (part for part in cleanslide.cache_usage(prune=True).parts if part.part == "maps")
    assert (maps.entries, round(maps.bytes / 110_000), round(maps.pruned_bytes / 110_000)) == (3, 2, 1)
    assert [path.exists() for path in (used.path, unused.path, image.path, left, mine)] == [
        True,
        False,
        True,
        False,
        True,
    ]
    assert cli("cache", "--prune", "--part", "images", "--part", "models").returncode == 0
    assert [path.exists() for path in (used.path, image.path, mine)] == [True, False, True]


def test_downloads_go_only_when_named_and_adopted_files_never(cache, tmp_path):
    (theirs := tmp_path / "theirs/a.svs").parent.mkdir()
    theirs.write_text("slide")
    (folder := cache.root / "downloads/airaqc").mkdir(parents=True)
    (folder / ".cleanslide").write_text("a.svs\nlinked\n../../../theirs/a.svs\n")
    (folder / "my-ink.csv").touch()
    (folder / "a.svs").symlink_to(theirs)
    (folder / "linked").symlink_to(theirs.parent)
    cleanslide.cache_usage(prune=True, older_than=0)
    assert (folder / "a.svs").exists()
    cleanslide.cache_usage(prune=True, parts=["downloads"])
    assert (sorted(file.name for file in folder.iterdir()), theirs.read_text()) == (
        [".cleanslide", "my-ink.csv"],
        "slide",
    )


def test_a_cache_in_use_is_left_alone_and_an_emptied_one_gives_the_same_result(run, warm):
    refusals = []

    def prune_meanwhile(*_):
        with pytest.raises(TaskFailed, match="a run is using it") as refused:
            cleanslide.cache_usage(prune=True, older_than=0)
        refusals.append(refused)

    before = run("texture", progress=prune_meanwhile, overlays=True).results[0]
    assert refusals
    cleanslide.cache_usage(prune=True, parts=list(PARTS))
    assert sorted(file.name for file in warm.rglob("*") if file.is_file()) == [".cleanslide", "in-use.lock"]
    assert numbers(run("texture").results[0]) == numbers(before)


@pytest.mark.parametrize(("free", "fits"), [(500_000, False), (20_000_000, True)])
def test_a_run_checks_the_disk_by_its_encoders_true_size(run, warm, monkeypatch, free, fits):
    run("texture", pools=["saturation"])
    for stage in ("tiles", "models", "maps", "counts"):
        shutil.rmtree(warm / stage)
    usage = shutil.disk_usage(warm)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    if fits:
        assert run("texture").results
    else:
        with pytest.raises(TaskFailed, match=r"are needed, and 500\.0 kB are free. Run `cleanslide cache --prune`"):
            run("texture")
        assert not (warm / "tiles").exists()


def test_images_that_would_not_fit_once_decoded_are_refused_before_the_first(cohort, cache, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=30_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(TaskFailed, match=r"about 57\.\d MB are needed"):
        cleanslide.run(dataset=cohort, detector="texture", out=tmp_path / "out")
    assert not (cache.root / "decoded").exists()
