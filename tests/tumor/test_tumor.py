import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

import cleanslide
from cleanslide.data.datasets.listing import find_listing
from cleanslide.data.phantom.histology import _as_xml
from cleanslide.errors import BadInput, Problems
from cleanslide.execution.context import run_context
from cleanslide.execution.disk import run_checked
from cleanslide.results import roc
from cleanslide.results.roc import at_or_above
from cleanslide.results.study import read_study
from cleanslide.tumor.metrics import curve_thresholds, youden_threshold
from cleanslide.tumor.patches.dataset import open_patches
from cleanslide.tumor.patches.sampling import split_slides
from cleanslide.tumor.protocol import SPLITS, Patching
from makers import ROOT, cli, write_detector
from nodes import REDNESS

SPY = """
import numpy as np
class Detector:
    def __init__(self, log):
        self.log, self.seen = log, []
    def fit(self, train, validation, seed):
        np.savez(self.log + "/fit.npz", train=train[:], labels=train.labels, validation=validation[:])
    def score(self, patches, seeds):
        self.seen.append(patches.copy())
        np.save(self.log + "/scored.npy", np.concatenate(self.seen))
        return patches[..., 0].mean(axis=(1, 2))
"""


def classifier(folder, code=REDNESS, manifest=""):
    return write_detector(folder, code, 'task = "tumor"\n' + manifest)


def patch_dataset_of(study):
    study = read_study(study)
    with run_context({}) as context:
        listing = find_listing(study.dataset, study.folder, context.cache, Problems())
        extraction, dataset = open_patches(listing, study, context)
        run_checked(extraction, context)
        return dataset


def patches_of(sets):
    return np.stack([patch_set.read(row) for patch_set in sets for row in range(patch_set.count)])


@pytest.fixture
def own_nodes(nodes, tmp_path):
    return shutil.copytree(nodes, tmp_path / "nodes")


@pytest.fixture
def run(nodes, tmp_path):
    def run(detector=None, study=nodes, **arguments):
        defaults = {"out": tmp_path / "out", "workers": 1, "overlays": False, "experiments": [2]}
        return cleanslide.run(study, detector=detector or classifier(tmp_path / "red"), **defaults | arguments)

    return run


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 6]), st.sampled_from([3, 3000]))
def test_the_counted_curve_and_youdens_threshold_agree_with_scikit_learn(seed, places, positives):
    rng = np.random.default_rng(seed)
    sides = rng.normal(0, 1, 2000).round(places), rng.normal(rng.uniform(0, 3), 1, positives).round(places)
    labels, scores = np.repeat([0, 1], [2000, positives]), np.concatenate(sides)
    curves = (
        np.array([[0, *at_or_above(np.sort(side), curve_thresholds(*sides)), len(side)]], float) for side in sides
    )
    assert roc.auroc(*curves)[0] == pytest.approx(roc_auc_score(labels, scores), abs=1e-3 if positives > 3 else 5e-3)
    false, true, _ = roc_curve(labels, scores)
    flagged = [(side >= youden_threshold(*sides)).mean() for side in sides]
    assert flagged[1] - flagged[0] == pytest.approx((true - false).max())


def test_a_classifier_is_taught_no_test_patch_and_its_figures_follow_from_what_it_returned(run, nodes, tmp_path):
    (result,) = run(classifier(tmp_path / "spy", SPY), params={"log": str(tmp_path)}, experiments=[4]).results
    dataset, taught, scored = patch_dataset_of(nodes), np.load(tmp_path / "fit.npz"), np.load(tmp_path / "scored.npy")
    sets = {split: dataset.sets(split, 4) for split in SPLITS}
    known = {
        patch.tobytes(): (split, patch_set.slide, int(patch_set.kind > 0))
        for split in SPLITS
        for patch_set in sets[split]
        for patch in patches_of([patch_set])
    }
    assert Counter(split for split, *_ in known.values()) == {"train": 210, "validation": 90, "test": 120}
    slides = {split: {patch_set.slide for patch_set in sets[split]} for split in SPLITS}
    assert (sorted(map(len, slides.values())), len(set.union(*slides.values()))) == ([2, 4, 6], 12)
    assert [known[each.tobytes()][::2] for each in taught["train"]] == [("train", y) for y in taught["labels"]]
    assert {known[each.tobytes()][0] for each in taught["validation"]} == {"validation"}

    splits, _, labels = map(np.array, zip(*(known[each.tobytes()] for each in scored), strict=True))
    scores, test = scored[..., 0].mean(axis=(1, 2)), splits == "test"
    assert np.count_nonzero(np.diff(labels[test])) > 30  # Shuffled.
    assert result.metrics.auroc.value == pytest.approx(roc_auc_score(labels[test], scores[test]), abs=1e-3)
    false, true, cuts = roc_curve(labels[~test], scores[~test], drop_intermediate=False)
    assert np.array_equal(scores[~test] >= result.threshold, scores[~test] >= cuts[(true - false).round(9).argmax()])
    flagged = scores[test] >= result.threshold
    assert result.metrics.accuracy.value == pytest.approx((flagged == labels[test]).mean())
    assert result.metrics.specificity.value == pytest.approx(1 - flagged[labels[test] == 0].mean())
    assert result.confusion["test"].true_positives == flagged[labels[test] == 1].sum()
    gap = result.metrics.validation["auroc"].value - result.metrics.auroc.value
    assert result.metrics.gap["auroc"].value == pytest.approx(gap)
    assert result.metrics.validation["auroc"].low is None  # One slide a side.


def test_stored_patches_are_the_slides_own_pixels_when_not_normalised(own_nodes):
    import openslide

    (own_nodes / "study.toml").write_text((own_nodes / "study.toml").read_text() + "normalise = false\n")
    for patch_set in patch_dataset_of(own_nodes).sets("test", 1):
        corner = np.load(patch_set.entry.path / f"{patch_set.kind}.corners.npy")[patch_set.count - 1].tolist()
        region = openslide.OpenSlide(own_nodes / f"{patch_set.slide}.tiff").read_region(corner, 0, (64, 64))
        assert np.array_equal(patch_set.read(patch_set.count - 1), np.asarray(region)[..., :3])


def slides(folder, text, **patching):
    (folder / "slides.csv").write_text(text)
    return split_slides(find_listing(folder, folder, None, Problems()), Patching(**patching))


def test_splits_are_drawn_by_case_whatever_the_order_and_spelling(tmp_path):
    rows = [f"s{n}.tif;{'NORMAL' if n % 4 < 2 else f's{n}.xml'};P{n // 2}" for n in range(40)]
    drawn = slides(tmp_path, "\n".join(["Slide;Annotation;Case", *rows]))
    assert Counter((each.split, bool(each.annotation)) for each in drawn) == {
        (split, tumor): count for split, count in zip(SPLITS, (10, 4, 6), strict=True) for tumor in (False, True)
    }
    assert len({(each.case, each.split) for each in drawn}) == 20
    spelt = {"train": " Training", "validation": "VAL", "test": "Test"}
    given = [f"{each.row.slide.name},{each.annotation or 'clean'},{spelt[each.split]}" for each in drawn]
    for text in (["slide;annotation;case", *rows[::-1]], ["slide,annotation,Split", *given]):
        assert [each.split for each in slides(tmp_path, "\n".join(text))] == [each.split for each in drawn]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("n08.tiff,normal,test", "n08.tiff,normal,tset", "line 10: split is 'tset'"),
        ("n08.tiff,normal,test", "n08.tiff,normal,", "line 10: split is ''"),
        ("n08.tiff,normal,test", "n00.tiff,normal,test", "listed twice"),
        ("n08.tiff,normal,test", "copy.tiff,normal,test", "n00.tiff is a copy of copy"),
        ("n08.tiff,normal,test", "n08.tiff,normal,test,N00", "case n00 is in splits test, train, so training would"),
        ("n08.tiff,normal,test", "gone.tiff,normal,test", r"gone\.tiff is not there"),
        ("split,case", "splits,case", "'splits' meant to be 'split'"),
        ("split,case", "fold,case", "'fold' meant to be 'split'"),
        ("n09.xml", "n01.xml", r"n01\.xml is the annotation of n01\.tiff too"),
        ("n09.xml", "n09.tiff", "takes polygons"),
        (",test", ",train", "no normal slide is left for test"),
    ],
)
def test_leaks_and_bad_lists_are_refused(run, own_nodes, old, new, cause):
    shutil.copy(own_nodes / "n00.tiff", own_nodes / "copy.tiff")
    text = (own_nodes / "slides.csv").read_text().replace("split\n", "split,case\n")
    (own_nodes / "slides.csv").write_text(text.replace(old, new))
    with pytest.raises(BadInput, match=cause):
        run(study=own_nodes)


def test_a_slide_that_is_not_wholly_outlined_gives_no_normal_patch(own_nodes):
    text = (own_nodes / "slides.csv").read_text().replace("split\n", "split,exhaustive\n")
    (own_nodes / "slides.csv").write_text(text.replace("n09.xml,test", "n09.xml,test,No"))
    kinds = {
        (patch_set.slide, patch_set.kind): patch_set.count for patch_set in patch_dataset_of(own_nodes).sets("test", 1)
    }
    assert (("n09", 1) in kinds, kinds["n09", 3], kinds["n11", 1]) == (False, 20, 40)


def test_the_tracks_do_not_mix(run, nodes, cohort, tmp_path):
    for call, cause in (
        (lambda: run("texture"), "is for the task 'artifact', and here the task is 'tumor'"),
        (lambda: run(study="smoke", experiments=[]), "is for the task 'tumor'"),
        (lambda: run(pools=["entropy"]), "--pool: the task 'tumor' does not take it"),
        (lambda: run("texture", study=None, dataset=cohort), "--experiment: the task 'artifact' does not"),
        (lambda: run(experiments=[6]), "the experiments are 1 to 5"),
        (lambda: cleanslide.score(nodes, maps=tmp_path, name="x", out=tmp_path), "a study for the task 'tumor'"),
        (lambda: run(study="camelyon16"), r"Run `cleanslide fetch camelyon16`\. On a small disk, add --extract"),
    ):
        shutil.rmtree(tmp_path / "red", ignore_errors=True)
        with pytest.raises(BadInput, match=cause):
            call()


@pytest.mark.parametrize(
    ("answer", "cause"), [("patches[:, 0, 0]", r"must be \(30,\)|must be \(32,\)"), ("seeds / 0", "NaN")]
)
def test_a_classifier_that_breaks_the_contract_has_no_result(run, tmp_path, answer, cause):
    with pytest.raises(cleanslide.RunFailed, match=cause):
        run(classifier(tmp_path / "bad", REDNESS.replace("patches[..., 0].mean(axis=(1, 2))", answer)))
    assert not [*(tmp_path / "out/results").iterdir()]


def test_encoders_see_each_patch_once_for_all_experiments_and_seeds(run, tmp_path):
    code = f"""
class Detector:
    def encode_red(self, patches):
        open({str(tmp_path / "log")!r}, "a").write("." * len(patches))
        return patches[..., 0].mean(axis=(1, 2))
    def score(self, patches, seeds):
        return patches["red"]
"""
    results = run(classifier(tmp_path / "coded", code, "[encoders.red]"), experiments=[1, 2, 5], seeds=[1, 2]).results
    assert len((tmp_path / "log").read_text()) == 4 * (30 + 40)
    assert results[2].metrics == results[3].metrics == run().results[0].metrics


def test_a_new_classifier_is_valid_and_joins_the_board_gate_and_comparison(nodes, tmp_path):
    assert cli("new", tmp_path / "mine", "--task", "tumor").returncode == 0
    checked = cleanslide.validate(tmp_path / "mine")
    assert {each.name: each.outcome for each in checked.checks if each.outcome != "passed"} == {"encoders": "skipped"}
    assert checked.checks[-1].name == "tumour above normal"
    batchwise = classifier(tmp_path / "batchwise", REDNESS.replace("(1, 2))", "(1, 2)) - patches.mean()"))
    assert [each.name for each in cleanslide.validate(batchwise).checks if each.outcome == "failed"] == [
        "order and batching"
    ]

    assert cleanslide.dry_run(nodes, detector=tmp_path / "mine").stages[0].tasks == 12
    done = cli("run", nodes, "--detector", tmp_path / "mine", "--out", out := tmp_path / "out")
    assert (done.returncode, len([*out.glob("leaderboard*.md")])) == (0, 5)
    assert Image.open(out / "overlays/n09.png").width > 1500
    assert "<image href" in next(out.glob("entries/mine-exp3-*.html")).read_text()
    assert cleanslide.board(out, out=out, check=True)
    assert cleanslide.load_results(out).set_index("experiment")["auroc"][2] > 0.9

    old = shutil.copytree(out, tmp_path / "old")
    assert cleanslide.check(out, against=old)
    (source := tmp_path / "mine/detector.py").write_text(
        source.read_text().replace("[describe(patch) @", "[-describe(patch) @")
    )
    cleanslide.run(nodes, detector=tmp_path / "mine", out=out, experiments=[2])
    worse = {each.metric: each.detail for each in cleanslide.check(out, against=old).changes if each.state == "worse"}
    assert (sorted(worse), worse["auroc"][0]) == (["accuracy", "auroc"], "n")
    pair = [folder / "results/mine-exp2.seed42.json" for folder in (old, out)]
    assert cleanslide.compare(*pair).outcome == "worse"
    with pytest.raises(BadInput, match="different data, protocols or experiments"):
        cleanslide.compare(pair[0], out / "results/mine-exp3.seed42.json")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda result: result["metrics"]["auroc"].update(value=0.999), "its own counts give"),
        (lambda result: result["confusion"]["test"].update(true_positives=1), "does not follow"),
        (lambda result: result.update(experiment=2), "not its protocol's"),
        (lambda result: result["slides"][-1]["at_or_above"].reverse(), "counts that this experiment cannot give"),
    ],
)
def test_a_result_that_disagrees_with_its_counts_is_refused(tmp_path, edit, cause):
    result = json.loads((ROOT / "leaderboards/tumor-phantom/results/probe-exp3.seed42.json").read_text())
    edit(result)
    (tmp_path / "a.json").write_text(json.dumps(result))
    with pytest.raises(BadInput, match=cause):
        cleanslide.board(tmp_path, out=tmp_path / "site")


def test_the_notebooks_figures_stand_beside_their_own_experiment(tmp_path):
    cleanslide.board(ROOT / "leaderboards/tumor-phantom", out=tmp_path, study="camelyon16")
    pages = [(tmp_path / f"leaderboard-experiment-{number}.md").read_text() for number in (2, 3, 4)]
    assert [("| 0.894 | 0.881 |" in page, "| 0.627 | 0.494 |" in page) for page in pages] == [
        (True, False),
        (False, True),
        (False, False),
    ]


def test_with_no_signal_a_split_by_slide_finds_none_and_a_split_by_patch_does(tmp_path, resnet18):
    """The generator draws normal tissue alike in nodes with and without tumour."""
    (tmp_path / "study.toml").write_text(
        "".join(line for line in (ROOT / "leaderboards/tumor-phantom/study.toml").open() if "subtle" not in line)
    )
    (result,) = cleanslide.run(tmp_path, out=tmp_path / "out", experiments=[3], overlays=False).results
    committed = cleanslide.read_result(ROOT / "leaderboards/tumor-phantom/results/probe-exp3.seed42.json")
    assert result.fingerprint[:2] == committed.fingerprint[:2]
    assert result.metrics.auroc.value == pytest.approx(committed.metrics.auroc.value, abs=0.02)
    assert result.metrics.auroc.low < 0.5 < result.metrics.auroc.high

    dataset = patch_dataset_of(tmp_path)
    sets = [patch_set for split in SPLITS for patch_set in dataset.sets(split, 3)]
    patches, counts = patches_of(sets).astype(np.float32), [patch_set.count for patch_set in sets]
    looks = [patches.mean((1, 2)), patches.std((1, 2)), np.abs(np.diff(patches, axis=1)).mean((1, 2))]
    features, labels = scale(np.hstack(looks).astype(float)), np.repeat([patch_set.kind for patch_set in sets], counts)
    by_slide = np.repeat([patch_set in dataset.sets("test", 3) for patch_set in sets], counts)

    def auroc(held_out):
        model = KNeighborsClassifier(10).fit(features[~held_out], labels[~held_out])
        return roc_auc_score(labels[held_out], model.predict_proba(features[held_out])[:, 1])

    by_patch = np.random.default_rng(0).permutation(by_slide)
    assert auroc(by_slide) < result.metrics.auroc.high < auroc(by_patch)


def test_the_artifact_track_has_the_brightness_pool_too(nodes, tmp_path):
    (result,) = cleanslide.run(dataset=nodes, detector="texture", pools=["brightness"], out=tmp_path / "out").results
    assert (result.pool.tissue, result.pool.whole.patches > 0) == ("brightness", True)


def test_an_encoders_batch_does_not_give_the_label_away(run, tmp_path):
    code = """
class Detector:
    def encode_red(self, patches):
        return np.full(len(patches), patches[..., 0].std())
    def score(self, patches, seeds):
        return patches["red"]
"""
    (result,) = run(classifier(tmp_path / "batchwise", code, "[encoders.red]")).results
    assert result.metrics.auroc.value == pytest.approx(0.5, abs=0.2)


def test_tumour_outside_the_tissue_and_a_missed_target_are_said(run, own_nodes):
    _as_xml([("Tumor", np.array([[0, 0], [250, 0], [0, 250]]))]).write(own_nodes / "n09.xml")
    lost, short, *_ = run(study=own_nodes).results[0].notes
    assert (lost.endswith("gives no patch: n09."), "test boundary_tumor" in short) == (True, True)
