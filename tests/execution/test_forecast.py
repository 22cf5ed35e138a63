from collections import Counter

import pytest

import cleanslide
from makers import cli


def test_a_dry_run_foretells_the_tasks_and_disk_and_does_none_of_them(run, cohort, warm):
    def used():
        return sum(
            file.stat().st_size for stage in ("tiles", "maps", "models") for file in warm.glob(f"{stage}/**/*.np?")
        )

    forecast = cleanslide.dry_run(dataset=cohort, detector="texture")
    assert used() == 0
    stages = Counter()
    run("texture", progress=lambda stage, _, total: stages.__setitem__(stage, total))
    assert {each.stage: each.tasks - each.cached for each in forecast.stages if each.tasks > each.cached} == stages
    assert used() == pytest.approx(forecast.disk_bytes / 2, rel=0.5)
    after = cleanslide.dry_run(dataset=cohort, detector="texture")
    assert (after.disk_bytes, [each.tasks - each.cached for each in after.stages]) == (0, [0] * 6)


def test_a_dry_run_from_an_empty_cache_makes_no_slide(cache_folder, tmp_path):
    done = cli("run", "phantom", "--detector", "texture", "--out", tmp_path / "out", "--dry-run")
    rows = {" ".join(words[:-6]): words[-6:-3] for words in map(str.split, done.stdout.splitlines()) if len(words) > 6}
    assert rows["Generating slides"] == rows["Finding tissue"] == ["16", "0", "16"]
    assert rows["Scoring"][2] != "0"
    assert "as if slides were all tissue" in done.stdout
    assert not (cache_folder / "phantom").exists()
    assert not (tmp_path / "out").exists()
