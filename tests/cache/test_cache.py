import os
import time
from unittest import mock

import pytest

import cleanslide
from cleanslide.cache import store
from makers import DARKNESS, numbers, tissue_pixels, write_detector, write_pyramid


def test_an_entry_is_whole_or_absent(cache):
    entry = cache.entry("maps", 1)

    def fail(draft):
        (draft.path / "half").write_text("x")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        entry.ensure(fail)
    assert not entry.done
    assert not [*entry.path.parent.glob("*/")]
    entry.ensure(lambda draft: (draft.path / "whole").write_text("xy"))
    assert entry.ensure(fail).done
    (entry.path / "whole").write_text("x")
    assert not entry.done


def test_a_remembered_digest_notices_an_edit_that_keeps_size_and_date(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_SETTLED_NS", 0)
    file = tmp_path / "slide"
    file.write_text("aaaa")
    before, stat = cache.content_digest([file]), file.stat()
    assert [*cache.root.glob("digests/*")]
    time.sleep(0.05)
    file.write_text("aaab")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert cache.content_digest([file]) != before


def test_an_edit_during_a_run_is_not_stored_under_the_old_digest(run, tmp_path):
    folder = write_detector(tmp_path / "dark", DARKNESS)

    def edit(stage, *_):
        if stage == "Scoring":
            write_detector(folder, DARKNESS.replace("-windows", "windows"))

    assert run(folder, progress=edit).results[0].metrics.auroc.value > 0.99


@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: bytes(len(content))], ids=["empty", "zeros"])
def test_a_damaged_file_of_any_kind_is_a_miss(run, warm, monkeypatch, damage):
    monkeypatch.setattr(store, "_SETTLED_NS", 0)
    first = numbers(run("texture").results[0])
    files = [file for file in warm.rglob("*") if file.is_file()]
    kinds = {file.relative_to(warm).parts[0] for file in files}
    assert kinds >= {"digests", "dependencies", "code", "truth", "decoded", "tiles", "models", "maps", "counts"}
    for index_too in (False, True):
        for file in [file for file in warm.rglob("*") if file.is_file() and (index_too or file.suffix != ".json")]:
            content = file.read_bytes()
            file.unlink()  # It may be a hard link to a cache that other tests share.
            file.write_bytes(damage(content))
        assert numbers(run("texture").results[0]) == first


def test_an_output_that_really_is_all_zeros_is_a_hit(cache):
    assert cache.entry("maps", 1).ensure(lambda draft: (draft.path / "zeros").write_bytes(bytes(9000))).done


def test_a_fit_starts_afresh_if_its_checkpoint_is_blank(run, warm, tmp_path):
    code = """
    def fit(self, pool, seed):
        if (step := pool.checkpoints / "step").exists():
            int(step.read_text())
        step.write_text("1")
        assert not os.environ.get("CRASH")
    """
    detector = write_detector(tmp_path / "d", DARKNESS + code)
    with mock.patch.dict(os.environ, CRASH="1"), pytest.raises(cleanslide.RunFailed):
        run(detector)
    next(warm.glob("checkpoints/*/step")).write_bytes(b"\0")
    assert run(detector).results[0].metrics.auroc.value > 0.99


def test_a_slide_replaced_during_a_run_with_its_size_and_date_kept_leaves_the_cache_sound(own_cohort, tmp_path):
    slide = write_pyramid(own_cohort / "s0.tif", tissue_pixels(0), mpp=1)
    (own_cohort / "slides.csv").write_text("slide,annotation,mpp\ns0.tif,clean,1\ns1.png,masks/s1.png,1\n")
    original, stat, dark = slide.read_bytes(), slide.stat(), write_detector(tmp_path / "dark", DARKNESS)
    other = write_pyramid(tmp_path / "other.tif", tissue_pixels(0) // 2, mpp=1).read_bytes()
    assert len(other) == len(original)

    def put(content):
        slide.write_bytes(content)
        os.utime(slide, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    def swap(stage, done, total):
        if stage == "Scoring" and slide.read_bytes() == original:
            put(other)

    def run(**options):
        return cleanslide.run(
            dataset=own_cohort, detector=dark, out=tmp_path / "out", workers=1, overlays=False, **options
        )

    with pytest.raises(cleanslide.BadInput, match=r"s0\.tif: changed after the run began"):
        run(progress=swap)
    put(original)
    # A change of permissions during a run is harmless.
    again = run(progress=lambda stage, done, _: done or slide.chmod(0o640))
    assert numbers(again.results[0]) == numbers(run(cache=tmp_path / "cold").results[0])
