import pytest

import cleanslide
from cleanslide.builtin import built_in_names
from makers import DARKNESS, ROOT, cli, write_detector


@pytest.fixture(scope="module")
def validate(tmp_path_factory):
    cache = tmp_path_factory.mktemp("specimen")
    return lambda detector, **options: cleanslide.validate(detector, cache=cache, **options)


def having(validation, *outcomes):
    return [check.name for check in validation.checks if check.outcome in outcomes]


UNGATED_PRESETS = {"knn": ["knn:resnet18", "knn:dinov2"], "diffusion": ["diffusion:small"]}


@pytest.mark.parametrize(
    "name",
    [each for name in built_in_names("detectors", "detector.toml") for each in UNGATED_PRESETS.get(name, [name])],
)
def test_every_built_in_detector_passes_every_check(validate, name, request):
    if name.startswith("knn"):
        request.getfixturevalue("resnet18")
    validation = validate(name, params={"diffusion:small": {"steps": 60}, "unet": {"steps": 8}}.get(name, {}))
    assert validation.passed, str(validation)
    if name.partition(":")[0] in ("diffusion", "knn", "texture"):  # These use the whole contract, and must find ink.
        assert having(validation, "warning", "skipped") == [], str(validation)


def test_anomalibs_patchcore_keeps_the_contract_in_under_60_lines(validate, resnet18):
    folder = ROOT / "examples/patchcore"
    validation = validate(folder, runtime="process", params={"max_tiles": 8})
    assert having(validation, "failed", "warning") == [], str(validation)
    assert len((folder / "detector.py").read_text().splitlines()) < 60


def test_a_new_detector_is_short_valid_and_runs(run, tmp_path):
    assert cli("new", "my idea/ink-1", cwd=tmp_path).returncode == 0
    folder = tmp_path / "my idea/ink-1"
    assert sorted(file.name for file in folder.iterdir()) == [
        "container.def",
        "detector.py",
        "detector.toml",
        "requirements.txt",
    ]
    assert len([line for line in (folder / "detector.py").read_text().splitlines() if line.strip()]) <= 30
    assert cli("validate", folder).returncode == 0
    result = run(folder).results[0]
    assert (result.detector.name, result.metrics.auroc.value > 0.9) == ("ink-1", True)
    for name in (folder, "texture/", "gpu", 'a"b'):
        assert cli("new", name, cwd=tmp_path).returncode == 2


def scores(expression):
    return DARKNESS.replace("return", "plain =") + f"        return {expression}\n"


FITS = "    gain = 1\n    def fit(self, pool, seed): self.gain = {}\n"
FORGETS = "    def save(self, folder): pass\n    def load(self, folder): pass\n"
ENCODES = """
class Detector:
    def encode_red(self, tiles):
        return tiles[..., 0].mean(axis=(1, 2)) - tiles.mean()

    def score(self, windows, seeds):
        return -windows["red"]
"""


@pytest.mark.parametrize(
    ("code", "manifest", "failed"),
    [
        (DARKNESS, "ouput = 'mask'", ["manifest"]),
        (DARKNESS, "weights.w.file = 'absent'", ["manifest"]),
        ("import absent", "", ["imports"]),
        (DARKNESS, "params.unwanted = 1", ["imports"]),
        (scores("1 / 0"), "", ["runs"]),
        (scores("plain[:, :100]"), "", ["shapes"]),
        (scores("np.log(plain)"), "", ["finite scores"]),
        (scores("plain - plain.mean()"), "", ["order and batching"]),
        (scores("plain + np.random.default_rng(seeds[0]).random(plain.shape)"), "", ["order and batching"]),
        (scores("plain + self.gain") + FITS.format("os.getpid() * 10"), "", ["rerun"]),
        (scores("plain * self.gain") + FITS.format(2) + FORGETS, "", ["save and load"]),
        (scores("plain / vars(self).setdefault('first', plain.mean())"), "", ["order and batching"]),
        (scores("np.exp(plain / 6 + 22) + np.random.random(plain.shape)"), "", ["rerun"]),
        (scores("None"), "", ["shapes"]),
        (ENCODES, "encoders.red.tile = 64", ["encoders"]),
        (scores("plain + np.stack([np.random.default_rng(s).random((128, 128)) for s in seeds])"), "", []),
    ],
)
def test_each_fault_fails_its_own_check_and_says_how_to_fix_it(validate, tmp_path, code, manifest, failed):
    validation = validate(write_detector(tmp_path / "faulty", code, manifest))
    assert having(validation, "failed") == failed, str(validation)
    assert bool(validation) == (not failed) == ("To fix" not in str(validation))


def test_an_inverted_detector_is_valid_but_warned(validate, tmp_path):
    validation = validate(write_detector(tmp_path / "light", scores("-plain")))
    assert validation.passed
    assert having(validation, "warning") == ["ink above tissue"]


def test_the_commands_status_tells_a_failed_check_from_bad_input(tmp_path):
    assert cli("validate", write_detector(tmp_path / "bad", "", "x = 1")).returncode == 1
    assert cli("validate", tmp_path / "absent").returncode == 2
