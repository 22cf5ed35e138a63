import csv
import hashlib
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import cleanslide
from cleanslide.artifact.metrics import measure
from cleanslide.errors import BadInput
from makers import BLOT, HEIGHT, ROOT, WIDTH, cli
from many_results import scored, stored

ODD = ["<b>x", "=1+1", "a|b", "50%_x"]


def rows_of(folder, out=None, name="leaderboard.csv"):
    cleanslide.board(folder, out=out or folder)
    with ((out or folder) / name).open(encoding="utf-8-sig") as file:
        return {row["arm"]: row for row in csv.DictReader(file)}


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def edited(folder, name, change):
    content = json.loads((file := folder / "results" / name).read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.fixture
def three(tmp_path):
    return stored(tmp_path / "run", scored("good", 2.5), scored("twin", 2.5), scored("poor", 1))


def test_the_same_results_give_the_same_bytes_wherever_they_lie(three, tmp_path):
    elsewhere = shutil.copytree(three, tmp_path / "far/away")
    (elsewhere / "results/good.seed42.json").rename(elsewhere / "results/zz.json")
    for number, folder in enumerate((three, elsewhere)):
        assert (
            cli("board", folder, "--out", tmp_path / str(number), env={"PYTHONHASHSEED": str(number)}).returncode == 0
        )
    assert contents(tmp_path / "0") == contents(tmp_path / "1")
    assert {"index.html", "leaderboard.md", "leaderboard.csv", "leaderboard.tex"} <= contents(tmp_path / "0").keys()


def test_a_check_finds_tables_that_are_stale_missing_or_left_over_and_writes_nothing(three):
    cleanslide.board(three, out=three)
    assert cli("board", three, "--out", three, "--check").returncode == 0
    (three / "leaderboard.tex").unlink()
    shutil.copy(three / "leaderboard.md", three / "leaderboard-gone.md")
    assert [path.name for path in cleanslide.board(three, out=three, check=True).stale] == [
        "leaderboard.tex",
        "leaderboard-gone.md",
    ]
    cleanslide.board(three, out=three)
    (three / "results/poor.seed42.json").unlink()
    before, done = contents(three), cli("board", three, "--out", three, "--check")
    assert (done.returncode, done.stdout.count("Stale: "), contents(three)) == (1, 3, before)
    cleanslide.board(three, out=three)
    assert sorted(page.name[:4] for page in three.glob("entries/*")) == ["good", "twin"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda r: r["metrics"]["mean_sensitivity_at_5pct_fp"].update(value=0.99),
            "gives mean_sens.* as 0.99, but its own",
        ),
        (lambda r: r["metrics"]["clean_fp"]["entropy"].update(high=0.1), "clean_fp.entropy.high"),
        (lambda r: r["slides"][0]["regions"]["entropy"]["flagged"].update(unannotated=0), "clean_fp.entropy"),
        (lambda r: r["slides"][1]["curve"]["at_or_above"]["focus"].reverse(), "curve that does not rise"),
        (lambda r: r["slides"][1]["curve"]["at_or_above"]["focus"].pop(), "curve that does not rise"),
        (lambda r: r["slides"][1].update(curve=None), "must have a curve"),
        (lambda r: r["slides"].append(r["slides"][0]), "listed twice"),
        (lambda r: r["protocol"]["folds"].pop("s000"), "protocol's digest"),
        (lambda r: r.clear(), "not a cleanslide result"),
    ],
)
def test_a_result_that_is_broken_or_disagrees_with_its_counts_is_named_and_the_old_board_stays(three, change, cause):
    cleanslide.board(three, out=three)
    edited(three, "poor.seed42.json", change)
    before = contents(stored(three, scored("new", 3)))
    with pytest.raises(BadInput, match=rf"poor\.seed42\.json: .*{cause}"):
        cleanslide.board(three, out=three)
    assert contents(three) == before


def test_a_page_that_is_not_ours_is_not_written_over(three):
    (three / "index.html").write_text("My home page")
    with pytest.raises(BadInput, match="was not written by cleanslide"):
        cleanslide.board(three, out=three)
    assert ((three / "index.html").read_text(), (three / "leaderboard.md").exists()) == ("My home page", False)


def test_ranks_have_intervals_and_what_resamples_cannot_part_is_tied(three):
    rows = rows_of(stored(three, scored("good", 2.5).model_copy(update={"arm": "copy"})))
    assert rows["good"]["rank"] == rows["copy"]["rank"]
    assert [rows["poor"][key] for key in ("rank", "rank.low", "rank.high", "tied_with")] == ["4", "4", "4", ""]
    assert all(rows[arm]["tied_with"] and rows[arm]["rank.low"] == "1" for arm in ("good", "twin", "copy"))
    assert rows["twin"]["rank.high"] == "3"


def test_pairing_parts_two_arms_whose_intervals_overlap(tmp_path):
    """One name gives both the same uneven slides."""
    lower, higher = scored("same", 2, wobble=1), scored("same", 2.1, wobble=1).model_copy(update={"arm": "higher"})
    rows = rows_of(stored(tmp_path, lower, higher))
    assert float(rows["higher"]["mean_sensitivity_at_5pct_fp.low"]) < float(rows["same"]["mean_sensitivity_at_5pct_fp"])
    assert [(row["rank.low"], row["rank.high"], row["tied_with"]) for row in rows.values()] == [
        ("1", "1", ""),
        ("2", "2", ""),
    ]


def test_seeds_are_one_row_with_their_spread(tmp_path):
    seeds = [scored("arm", skill, seed) for seed, skill in ((42, 1), (7, 2), (8, 3))]
    (row,) = rows_of(stored(tmp_path, *seeds)).values()
    values = [each.metrics.auroc.value for each in seeds]
    assert row["seeds"] == "7, 8, 42"
    assert [float(row[f"auroc{end}"]) for end in ("", ".seed_min", ".seed_max")] == pytest.approx(
        [np.mean(values), min(values), max(values)], abs=1e-6
    )
    assert len(rows_of(stored(tmp_path, scored("arm", 3, 9, detector={"digest": "edited"})))) == 2


def test_incomplete_results_are_listed_with_the_reason_and_no_figure(three):
    whole = scored("short", 9)
    slides = [slide for slide in whole.slides if slide.fold != "F2"]
    relabelled = [slide.model_copy(update={"case": "one"}) for slide in whole.slides]
    with_nan = [whole.slides[0].model_copy(update={"unscored_cells": 5}), *whole.slides[1:]]
    for name, counts in (("short", slides), ("relabelled", relabelled), ("holed", with_nan)):
        stored(three, whole.model_copy(update={"arm": name, "slides": counts, "metrics": measure(counts, "paper")}))
    rows = rows_of(three)
    assert {arm: (row["rank"], row["auroc"], row["incomplete"]) for arm, row in rows.items() if row["incomplete"]} == {
        "short": ("", "", "fold F2 is missing."),
        "holed": ("", "", "cells of tissue are NaN in s000 (5)."),
        "relabelled": ("", "", "its slides, cases, labels or regions are not those of the other results."),
    }
    with pytest.raises(BadInput, match="fold F2 is missing"):
        cleanslide.compare(three / "results/good.seed42.json", three / "results/short.seed42.json")


def test_other_data_or_folds_get_a_table_of_their_own_and_runs_on_the_same_join(three, tmp_path):
    revised = scored("revised", 3, dataset={"name": "made-up", "digest": "other", "origin": "synthetic"})
    more = stored(
        tmp_path / "more", revised, scored("refolded", 3, slides=20), scored("joined", 3), scored("good", 2.5)
    )
    made = cleanslide.board([three, more], out=tmp_path / "out")
    assert sorted(sorted(entry.name for entry in each.entries) for each in made.standings) == [
        ["good", "joined", "poor", "twin"],
        ["refolded"],
        ["revised"],
    ]
    assert len([*(tmp_path / "out").glob("leaderboard*.csv")]) == 3
    stored(more, scored("good", 3))
    with pytest.raises(BadInput, match="and the two differ"):
        cleanslide.board([three, more], out=tmp_path / "out")


def test_each_row_says_what_it_is(three, tmp_path):
    real = {"name": "lab", "digest": "d", "origin": "real", "drawn_from": ["TCGA"]}
    trained = {"pretrained": ["ImageNet", "tcga-brca"], "apart": ["Stanford collaboration", "NOTCGA"]}
    run = stored(
        tmp_path / "lab",
        *(scored(arm, 2, dataset=real, detector={"training_data": data}) for arm, data in trained.items()),
    )
    edited(run, "apart.seed42.json", lambda result: result["provenance"].update(runtime="apptainer"))
    listed = hashlib.sha256((run / "results/apart.seed42.json").read_bytes()).hexdigest()
    (tmp_path / "verified.txt").write_text(f"# Ours\n\n{listed}  apart.seed42.json\n")

    def status():
        return {
            arm: [row[key] for key in ("run_as", "origin", "verified", "development_tier")]
            for arm, row in rows_of(run).items()
        }

    assert status() == {
        "pretrained": ["process", "real", "False", "True"],
        "apart": ["container", "real", "True", "False"],
    }
    assert "| pretrained, container, real data, verified |" in (run / "leaderboard.md").read_text()
    edited(run, "apart.seed42.json", lambda result: result["detector"].update(version="2"))
    assert status()["apart"][2] == "False"


def test_published_figures_stand_apart_with_their_credit(three):
    shutil.copy(ROOT / "leaderboards/paper/study.toml", three)
    assert rows_of(three).keys() == {"good", "twin", "poor"}
    ranked, published = (three / "leaderboard.md").read_text().split("## Published, and not reproduced")
    assert ("0.1019" in ranked, "| original | 42 | 0.1019 |" in published, "Moutselos" in published) == (
        False,
        True,
        True,
    )


def test_names_stay_text_in_every_format(tmp_path):
    rows = rows_of(stored(tmp_path, *(scored(name, 2) for name in ODD)))
    assert rows.keys() == {"<b>x", "'=1+1", "a|b", "50%_x"}
    markdown, latex = ((tmp_path / f"leaderboard.{suffix}").read_text() for suffix in ("md", "tex"))
    assert all(f"| {name} |" in markdown for name in (r"\<b\>x", "=1+1", r"a\|b", r"50%\_x"))
    assert all(f"& {name} &" in latex for name in (r"\textless{}b\textgreater{}x", r"a\textbar{}b", r"50\%\_x"))
    assert not re.search(r"(?m)^\\caption.*[^\\]%", latex)  # It would comment out the closing brace.
    assert not any(b"<b>" in content for name, content in contents(tmp_path).items() if name.endswith(".html"))


def test_gaming_ranks_below_an_honest_detector_and_masks_are_held_to_their_own_fp(cohort, warm, tmp_path):
    rng, grid = np.random.default_rng(0), (HEIGHT // 8, WIDTH // 8)
    blot, window = np.zeros((2, HEIGHT, WIDTH))
    blot[BLOT], window[:1024, 1024:] = 1, 1
    blot, window = blot[::8, ::8], window[::8, ::8]
    half = blot * (np.arange(grid[1]) >= 220)
    half[:40, 40:120] = 1
    makers = {
        "honest": lambda inked: gaussian_filter(blot * inked * 0.4 + rng.normal(size=grid), 2),
        "nothing": lambda _: np.zeros(grid),
        "everything": lambda _: np.ones(grid),
        "random": lambda _: rng.random(grid),
        "windows": lambda inked: window * inked,
        "slides": lambda inked: np.full(grid, float(inked)),
        "empty-mask": lambda _: np.zeros(grid, bool),
        "full-mask": lambda _: np.ones(grid, bool),
        "half-mask": lambda _: half > 0,
    }
    for name, make in makers.items():
        (maps := tmp_path / name).mkdir()
        for number in range(6):
            array = make(number % 2)
            Image.fromarray(array).save(maps / f"s{number}.png") if "mask" in name else np.save(
                maps / f"s{number}", array
            )
        cleanslide.score(dataset=cohort, maps=maps, name=name, out=tmp_path / "out", workers=1, overlays=False)
    rows = rows_of(tmp_path / "out")
    assert [rows["honest"][key] for key in ("rank", "run_as")] == ["1", "maps supplied"]
    assert [name for name, row in rows.items() if row["tied_with"].startswith("1")] == ["windows", "slides"]
    assert [name for name, row in rows.items() if not row["rank"]] == ["empty-mask", "full-mask", "half-mask"]

    section = (tmp_path / "out/leaderboard.md").read_text().split("mask's FP\n")[1].split("##")[0]
    cells = {line.split("|")[1].strip(): line.split("|")[2:-1] for line in section.splitlines() if "0" in line}
    table = {name: [*map(float, row)] for name, row in cells.items()}
    honest = cleanslide.read_result(tmp_path / "out/results/honest.json")
    tissue_cells = np.mean([slide.curve.cells["unannotated"] for slide in honest.slides])
    false = 40 * 80 + (half * blot).sum() / 2  # The blot is no ink on the clean half of the slides.
    assert table["Its FP"] == table["nothing"] == pytest.approx([0, 1, false / tissue_cells], abs=0.001)
    assert table["Its own sensitivity"] == [0, 1, 0.5]
    assert table["honest"][2] > float(rows["honest"]["mean_sensitivity_at_5pct_fp"]) > 0.8


def test_a_folder_of_studies_gives_a_board_for_each_and_the_committed_tables_are_fresh(tmp_path):
    assert cleanslide.board(ROOT / "leaderboards", out=ROOT / "leaderboards", check=True).stale == []
    cleanslide.board(ROOT / "leaderboards", out=tmp_path)
    studies = sorted(file.parent.name for file in ROOT.glob("leaderboards/*/study.toml"))
    assert sorted(page.parent.name for page in tmp_path.glob("*/index.html")) == studies
    assert all(f'href="{name}/index.html"' in (tmp_path / "index.html").read_text() for name in studies)


def test_a_result_of_the_first_format_has_a_board(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/result-v1.json", tmp_path)
    assert [row["rank"] for row in rows_of(tmp_path, tmp_path / "out").values()] == ["1"]


def remade(result, change):
    slides = [slide.model_copy(update=change(slide)) for slide in result.slides]
    return result.model_copy(update={"slides": slides, "metrics": measure(slides, "paper")})


def test_a_result_cannot_leave_out_the_types_that_it_finds_hard(tmp_path):
    def easy(slide):
        kept = {key: {"unannotated": counts["unannotated"]} for key, counts in slide.curve}
        return {} if "pen" in slide.curve.cells else {"curve": slide.curve.model_copy(update=kept)}

    with pytest.raises(BadInput, match="has a curve that leaves out cells"):
        rows_of(stored(tmp_path, remade(scored("a", 1), easy)))


def test_many_seeds_on_another_truth_do_not_unrank_the_others(tmp_path):
    odd = [remade(scored("odd", 3, seed), lambda slide: {"case": slide.case + "x"}) for seed in range(3)]
    real = scored("real", 3, dataset=scored("a", 1).dataset.model_dump() | {"origin": "injected"})
    rows = rows_of(stored(tmp_path, scored("a", 1), scored("b", 2), real, *odd))
    assert {arm: row["rank"] for arm, row in rows.items()} == {"b": "1", "a": "2", "odd": "", "real": ""}


def test_a_users_own_files_are_never_written_over_or_moved(tmp_path):
    run, site = stored(tmp_path / "run", scored("a", 1)), tmp_path / "site"
    site.mkdir()
    for name in ("leaderboard.md", "leaderboard-notes.md"):
        (site / name).write_text("Mine")
    with pytest.raises(BadInput, match=r"leaderboard\.md: was not written by cleanslide"):
        cleanslide.board(run, out=site)
    (site / "leaderboard.md").rename(site / "published.csv")
    cleanslide.board(run, out=site)
    assert [(site / name).read_text() for name in ("leaderboard-notes.md", "published.csv")] == ["Mine"] * 2


def test_only_the_publishers_list_verifies(tmp_path):
    run = stored(tmp_path / "lab/out", scored("a", 1))
    listed = tmp_path / "lab/verified.txt"
    listed.write_text(hashlib.sha256((run / "results/a.seed42.json").read_bytes()).hexdigest())
    boards = (cleanslide.board(run, out=tmp_path / "site", verified=file) for file in (None, listed))
    assert [board.standings[0].entries[0].verified for board in boards] == [False, True]


def test_a_missing_seed_is_marked_and_so_is_the_criterion_that_needs_it(tmp_path):
    run = shutil.copytree(ROOT / "leaderboards/paper-phantom/results", tmp_path / "results").parent
    (run / "results/curated.seed7.json").unlink()
    cleanslide.board(run, out=run, study="paper-phantom")
    page = (run / "leaderboard.md").read_text()
    assert page.count("other seeds |") == 1
    assert r"curated has the seeds 42, and the study fixes \[7, 42\]" in page
    assert "- Not judged: 5" in page


def test_a_lead_that_another_seed_undoes_is_a_tie(tmp_path):
    rows = rows_of(stored(tmp_path, scored("a", 3, 1), scored("a", 1, 2), scored("b", 1.2), scored("c", 0)))
    assert [rows[arm]["tied_with"] for arm in "abc"] == ["2", "1", ""]
