"""On a real Slurm of one node."""

import json
import signal
import subprocess
import time
from collections import Counter

import pytest

import cleanslide
from cleanslide.execution.slurm.jobs import Job
from cleanslide.execution.slurm.sbatch import resources
from makers import DARKNESS, ROOT, cli, command, numbers, wait_until, write_detector

SMALL = {"executor": "slurm", "cpus": 1, "memory": "1G", "workers": None}
FLAGS = "--executor", "slurm", "--cpus", 1, "--memory", "1G", "--no-overlays"

# The first fit stalls, and leaves its job's id.
STALLS = """
    def __init__(self, folder):
        self.folder = Path(folder)

    def fit(self, pool, seed):
        self.mean = float(pool[0].mean())
        try:
            (self.folder / "job").symlink_to(os.environ["SLURM_JOB_ID"])
        except (KeyError, FileExistsError):
            return
        time.sleep(600)

    def save(self, folder):
        (folder / "mean").write_text(str(self.mean))

    def load(self, folder):
        self.mean = float((folder / "mean").read_text())
"""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def submissions(cache):
    """How often each task has been submitted."""
    return Counter(key for file in cache.glob("slurm/*/keys.json") for key in json.loads(file.read_text()))


@pytest.fixture
def stalling(cluster, cohort, warm, tmp_path):
    """Starts the command, and returns when one of its jobs is in the middle of a fit."""
    detector = write_detector(tmp_path / "slow", DARKNESS + STALLS)
    arguments = (
        "run",
        "--dataset",
        cohort,
        "--detector",
        detector,
        "--set",
        f"folder={tmp_path}",
        "--out",
        tmp_path / "slurm",
    )

    def start():
        process = subprocess.Popen(command(*arguments, *FLAGS))
        started.append(process)
        wait_until((tmp_path / "job").is_symlink)
        return process, str((tmp_path / "job").readlink())

    started = []
    yield start
    for process in started:
        process.kill()
    slurm("scancel", "--user=root")


def test_a_study_with_a_lost_shell_and_a_killed_job_ends_as_a_local_run_does(stalling, run, warm, surveyed, tmp_path):
    first, job = stalling()
    wait_until(lambda: "Counting" in slurm("squeue", "--format=%k"))
    time.sleep(1)  # Until the last array's files are in place.
    assert "afterok" in slurm("squeue", "--format=%E")
    first.send_signal(signal.SIGHUP)
    first.wait(30)
    second, _ = stalling()
    # All that does not wait for the stalled fit gets done, and nothing was submitted again meanwhile.
    wait_until(lambda: [len([*warm.glob(f"{stage}/*/entry.json")]) for stage in ("models", "patches")] == [2, 6])
    time.sleep(2)
    assert set(submissions(warm).values()) == {1}
    slurm("scancel", "--signal=KILL", "--full", job)
    assert second.wait(300) == 0
    assert Counter(submissions(warm).values()) == {1: 2 + 6, 2: 1 + 3 + 3}  # The killed fit, and what waited for it.
    local = run(tmp_path / "slow", params={"folder": tmp_path}, cache=tmp_path / "other").results[0]
    assert numbers(cleanslide.read_result(next((tmp_path / "slurm/results").iterdir()))) == numbers(local)


def test_a_pre_empted_job_is_queued_again_by_itself(stalling, warm, tmp_path):
    process, job = stalling()
    slurm("scancel", "--signal=USR2", job)
    wait_until(lambda: "Restarts=1" in slurm("scontrol", "show", "job", job))
    assert process.wait(300) == 0
    assert set(submissions(warm).values()) == {1}


def test_ctrl_c_cancels_the_jobs(stalling):
    process, _ = stalling()
    process.send_signal(signal.SIGINT)
    process.wait(60)
    wait_until(lambda: not slurm("squeue", "--noheader"), 60)


def test_one_arm_fails_while_another_finishes_in_a_container(cluster, apptainer, image, cohort, warm, tmp_path):
    write_detector(tmp_path / "bad", DARKNESS.replace("return", "1 / 0; return"))
    write_detector(tmp_path / "good", DARKNESS)
    arms = "".join(f'arms.{name} = {{ detector = "{name}", pool = "entropy" }}\n' for name in ("bad", "good"))
    (tmp_path / "study.toml").write_text(f'dataset = "{cohort}"\n{arms}')
    done = cli("run", tmp_path / "study.toml", "--out", tmp_path / "out", "--image", image, *FLAGS)
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr
    assert cleanslide.read_result(tmp_path / "out/results/good.seed42.json").provenance.runtime == "apptainer"
    assert set(submissions(warm).values()) == {1}


def test_a_job_that_always_dies_is_given_up(cluster, run, tmp_path):
    (tmp_path / "site.toml").write_text('slurm.setup = ["echo no such module", "exit 1"]')
    with pytest.raises(cleanslide.RunFailed, match=r"(?s)its job died 3 times.*no such module"):
        run(write_detector(tmp_path / "dark", DARKNESS), site=tmp_path / "site.toml", **SMALL)


def test_only_the_detectors_jobs_ask_for_a_gpu_and_a_node_without_one_is_an_error(
    cluster, run, fake_gpus, warm, tmp_path
):
    fake_gpus(0)
    with pytest.raises(cleanslide.RunFailed, match="its node shows none"):
        run(write_detector(tmp_path / "dark", DARKNESS), gpus=1, time="0:30:00", **SMALL)
    scripts = [file.read_text() for file in warm.glob("slurm/*/*_submission.sh")]
    assert sorted(("Scoring" in script, "--gres=gpu:1" in script) for script in scripts) == [
        (False, False),
        (True, True),
    ]
    assert all("--time=30" in script and "--mem=1G" in script for script in scripts)


def test_a_job_that_can_never_start_is_not_waited_for(cluster, run, tmp_path):
    with pytest.raises(cleanslide.RunFailed, match="will not start its job: Partition"):
        run(write_detector(tmp_path / "dark", DARKNESS), partition="short", **SMALL)
    assert not slurm("squeue", "--noheader")


def test_arrays_shrink_to_the_sites_limit_and_the_callers_variables_do_not_hide_jobs(
    cluster, run, tmp_path, monkeypatch
):
    monkeypatch.setenv("SBATCH_JOB_NAME", "mine")
    monkeypatch.setenv("SBATCH_PARTITION", "short")
    assert run(
        write_detector(tmp_path / "dark", DARKNESS + "    def fit(self, pool, seed): pass"), partition="main", **SMALL
    ).results
    sizes = [len(json.loads(file.read_text())) for file in tmp_path.glob("cache/slurm/*/keys.json")]
    assert (max(sizes), sum(sizes)) == (3, 6 + 3 + 3)  # The six slides' array was over the limit of five.


def test_what_sbatch_refuses_is_bad_input(cluster, run):
    with pytest.raises(cleanslide.BadInput, match=r"(?s)sbatch refused.*nvalid partition"):
        run("texture", partition="absent", **SMALL)


def test_without_slurm_nothing_runs_locally_instead(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(cleanslide.BadInput, match="sbatch is not on PATH"):
        run("texture", **SMALL)


def test_a_job_refuses_to_run_on_other_code(tmp_path, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(cleanslide.TaskFailed, match="changed after the job was submitted"):
        Job("an earlier digest", b"never unpickled", tmp_path / "failure.json")()


def test_options_override_the_site_file(tmp_path, monkeypatch):
    (tmp_path / "site.toml").write_text('[slurm]\npartition = "gpu"\ntime = "1-02:00:30"\nmemory = "64 GB"\ngpus = 1')
    monkeypatch.setenv("CLEANSLIDE_SITE", str(tmp_path / "site.toml"))
    found = resources(None, partition="short", memory=None)
    assert (found.partition, found.time, found.memory, found.gpus) == ("short", 26 * 60 + 1, "64G", 1)
    for option, message in (({"time": "2:30"}, "HH:MM:SS"), ({"memory": "64"}, "with its unit")):
        with pytest.raises(cleanslide.BadInput, match=message):
            resources(None, **option)


def test_a_classifier_and_a_models_screening_end_as_they_do_locally(cluster, apptainer, image, nodes, tmp_path):
    folder, found = cleanslide.new(tmp_path / "mine", task="tumor"), []
    for name, options in (("there", SMALL | {"image": image}), ("here", {})):
        options = options | {"out": tmp_path / name, "cache": tmp_path / f"{name}-cache"}
        (result,) = cleanslide.run(nodes, detector=folder, experiments=[2], overlays=False, **options).results
        options["out"] /= "qc"
        (slide,) = cleanslide.apply(ROOT / "tests/fixtures/model-v1", nodes / "n01.tiff", **options).slides
        found.append((result.metrics.auroc.value, slide.flagged_share))
    assert found[0] == pytest.approx(found[1], abs=1e-3)
    assert None not in found[0]


KINDS = """
class Detector:
    def __init__(self, gain):
        self.gain = gain

    def fit(self, pool, seed):
        print("types", pool.classes)
        self.ink = pool[:][:, 8:-8, 8:-8][pool.masks[:] == 1].mean(axis=0)

    def score_slide(self, image, seed):
        return -self.gain * np.abs(image - self.ink).sum(axis=2)[None]
"""


def test_a_supervised_whole_slide_detector_is_swept_and_verifies(cluster, apptainer, image, run, cohort, tmp_path):
    manifest = "supervised = true\nclasses = ['artifact']\nthreshold = -60\nmpp = 8\ncontext_um = 64\nparams.gain = 1"
    detector = write_detector(tmp_path / "kinds", KINDS, manifest)
    report = run(detector, sweep={"gain": [1, 2]}, image=image, **SMALL)
    assert [each.arm for each in report.results] == ["kinds-gain-1-entropy", "kinds-gain-2-entropy"]
    assert report.results[1].metrics.typed_dice["artifact"].value > 0.5
    assert {log.read_text() for log in report.written["logs"].iterdir()} == {"types ['artifact']\n"}
    claim = report.out / "results/kinds-gain-2-entropy.seed42.json"
    assert cleanslide.verify(claim, detector=detector, dataset=cohort, image=image, workers=1).faults == []
