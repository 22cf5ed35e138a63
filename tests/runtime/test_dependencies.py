"""Files that a detector writes and reads outside its own folders."""

import pytest

import cleanslide
from cleanslide.runtime.fingerprint import source_digest
from cleanslide.runtime.parameters import unused_parameters
from makers import DARKNESS, ROOT, write_detector

BANK = """
class Detector:
    def fit(self, pool, seed):
        if not os.path.exists(PATH):
            SAVE
        self.mean = LOAD

    def score(self, windows, seeds):
        return np.abs(windows[:, ::8, ::8, 0] - self.mean)
"""
WAYS = {
    "python": ("np.save(PATH, pool[0].mean())", "np.load(PATH)"),
    "renamed": ("np.save('new.npy', pool[0].mean()); import shutil; shutil.move('new.npy', PATH)", "np.load(PATH)"),
    "native": ("os.system(f'echo {pool[0].mean()} > {PATH}')", "float(os.popen(f'cat {PATH}').read())"),
}


def bank_detector(folder, path, way):
    return write_detector(folder, f"PATH = '{path}'" + BANK.replace("SAVE", WAYS[way][0]).replace("LOAD", WAYS[way][1]))


@pytest.mark.parametrize("way", WAYS)
def test_a_bank_that_one_fold_leaves_for_the_next_stops_the_run_and_every_rerun(run, tmp_path, monkeypatch, way):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    (bank := tmp_path / "xdg/mine/bank.npy").parent.mkdir(parents=True)
    for _ in range(2):
        with pytest.raises(
            cleanslide.RunFailed, match=r"read .*bank\.npy, which it had written in another task.*own pixels"
        ):
            run(bank_detector(tmp_path / "d", bank, way))
    assert not [*(tmp_path / "out/results").iterdir()]


def test_a_save_that_ignores_its_folder_is_stopped_even_if_python_cannot_see_it_write(run, tmp_path):
    code = f"""
    def fit(self, pool, seed):
        self.mean = pool[0].mean()
    def save(self, folder):
        os.system(f"echo {{self.mean}} > {tmp_path}/bank")
    def load(self, folder):
        self.mean = float(Path("{tmp_path}/bank").read_text())
    """
    for _ in range(2):
        with pytest.raises(cleanslide.RunFailed, match="must not pass files between tasks"):
            run(write_detector(tmp_path / "d", DARKNESS + code))


def test_validate_finds_such_a_bank(tmp_path):
    found = cleanslide.validate(bank_detector(tmp_path / "d", tmp_path / "bank.npy", "python"))
    assert [check.name for check in found.checks if "another task" in check.detail] == ["rerun"]


HARMLESS = """
import library

class Detector:
    def __init__(self, folder):
        self.folder = Path(folder)
        if not (download := self.folder / "download").exists():
            download.write_text("1")
        self.one = float(download.read_text())

    def fit(self, pool, seed):
        with open(self.folder / "log", "a") as log:
            print(seed, file=log)
        np.save(self.folder / "spill.npy", pool[0].mean())
        self.mean = np.load(self.folder / "spill.npy") * self.one * library.table()

    def score(self, windows, seeds):
        return np.abs(windows[:, ::8, ::8, 0] - self.mean)
"""
LIBRARY = """
import os, pathlib
def table():
    if not (file := pathlib.Path(PLACE, "table")).exists():
        file.parent.mkdir(parents=True)
        file.write_text("1")
    return int(file.read_text())
"""


@pytest.mark.parametrize(("site", "place"), [("site-packages", "anywhere"), ("src", "xdg/library")])
def test_logs_downloads_scratch_files_and_libraries_own_caches_are_no_leak_and_no_miss(
    run, tmp_path, monkeypatch, site, place
):
    for name in (site, "files"):
        (tmp_path / name).mkdir()
    (tmp_path / site / "library.py").write_text(f"PLACE = '{tmp_path / place}'" + LIBRARY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / site))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    detector = write_detector(tmp_path / "d", HARMLESS)
    first, second, again = (
        run(detector, params={"folder": tmp_path / "files"}, seeds=[seed]).results[0] for seed in (1, 2, 1)
    )
    assert (tmp_path / "files/log").read_text().split() == [*"111222"]
    assert first.fingerprint == second.fingerprint == again.fingerprint


def test_a_readme_that_the_detector_reads_counts(run, tmp_path):
    code = DARKNESS.replace("return ", "return int(Path(__file__).with_name('README.md').read_text()) * ")
    detector, found = write_detector(tmp_path / "d", code), []
    for sign in ("1", "-1"):
        (detector / "README.md").write_text(sign)
        found.append(run(detector).results[0].metrics.auroc.value)
    assert found == pytest.approx([1, 0], abs=0.01)


def test_a_change_of_timestep_keeps_the_diffusion_models():
    source = (ROOT / "detectors/diffusion/detector.py").read_bytes()
    assert unused_parameters(source, ["fit", "save"]) == {"timestep", "smooth", "embedder", "embedder_layout"}
    assert unused_parameters(source, ["encode_latents"]) >= {"timestep", "smooth", "steps", "rate", "transformer"}
    assert "timestep" not in unused_parameters(source, ["score"])


@pytest.mark.parametrize(
    ("constructor", "fit", "header", "unused"),
    [
        ("self.a, self.b = a, float(b)", "self.a", "", {"b"}),
        ("self.a = a\n        if b < 0: raise ValueError(b)", "self.a", "", {"b"}),
        ("self.a, self.b = a, b", "self.helper()", "", set()),
        ("self.a = a + b", "self.a", "", set()),
        ("self.a = a\n        np.random.seed(b)", "self.a", "", set()),
        ("self.a, self.b = a, make(b)", "self.a", "", set()),
        ("self.b = b\n        self.a = self.b + a", "self.a", "", set()),
        ("self.a, self.b = a, b", "train(self)", "", set()),
        ("self.a, self.b = a, b", "vars(self)['b']", "", set()),
        ("self.a, self.b = a, b", "self.__dict__", "", set()),
        ("self.a, self.b = a, b", "x = vars(self).pop('b', None)", "", set()),
        ("self.a, self.b = a, b", "vars(self).pop('helper', None)", "", {"a", "b"}),
        ("self.a, self.b = a, b", "getattr(self, name)", "", set()),
        ("self.a, self.b = a, b", "getattr(self, 'b', 0)", "", {"a"}),
        ("self.a, self.b = a, b", "self.a.eval()", "", {"b"}),
        ("self.a = locals()", "0", "", set()),
        ("self.a, self.b = a, b", "self.a", "(Base)", set()),
        ("self.a, self.b = a, b", "self.a\nDetector.fit = other", "", set()),
    ],
)
def test_a_parameter_is_unused_only_where_no_path_leads_to_it(constructor, fit, header, unused):
    source = f"""
class Detector{header}:
    def __init__(self, a, b):
        {constructor}
    def helper(this):
        return this.a, this.b
    def fit(self, pool, seed):
        {fit}
"""
    assert unused_parameters(source.encode(), ["fit"]) == unused


def test_the_digest_of_code_is_fixed_and_follows_only_what_runs():
    source = (
        b'def f(x: int = 0, *, y=False) -> str:\n    """Doc."""\n    return f"{x:>{y}} {x!r}" + "\xc3\xa9"  # Note.\n'
    )
    assert source_digest(source)[:12] == "bca0bd6388b9"  # Results from every version of Python carry it.
    assert source_digest(
        source.replace(b"Doc", b"More").replace(b"Note", b"x").replace(b", *", b",\n*")
    ) == source_digest(source)
    changes = [
        (b"= 0", b"= 0.0"),
        (b"False", b"0"),
        (b"False", b"None"),
        (b"!r", b""),
        (b"\xc3\xa9", b"e"),
        (b" {x!", b"{x!"),
    ]
    assert len({source_digest(source.replace(*change)) for change in [(b"", b""), *changes]}) == 1 + len(changes)
    assert source_digest(b'"a"\nprint(__doc__)') != source_digest(b'"b"\nprint(__doc__)')
