"""With real Apptainer and SingularityCE."""

import hashlib
import json
import shutil
import signal
import socket
import subprocess

import psutil
import pytest

import cleanslide
from machines import setting
from makers import DARKNESS, ROOT, cli, command, numbers, running, wait_until, write_detector, write_exact_cohort

# It reports through its error, the one way out that it has.
LOOKOUT = """
import socket

def works(action):
    try:
        action()
        return True
    except OSError:
        return False

class Detector:
    def __init__(self, files, port, table):
        self.files, self.port, self.table = files, port, table

    def score(self, windows, seeds):
        environments = [Path(f"/proc/{pid}/environ") for pid in ("self", 1)]
        mounted = [os.path.join(top, "marker") for top in ("/mnt", "/srv", os.path.expanduser("~"))]
        tops = (Path.home(), "/tmp")
        found = {
            "files": [name for name in [*self.files, *mounted] if os.path.exists(name)],
            "variable": any(b"callers-own" in file.read_bytes() for file in environments if works(file.read_bytes)),
            "server": works(lambda: socket.create_connection(("127.0.0.1", self.port), 2)),
            "writes_code": works(lambda: Path(__file__).with_name("new").touch()),
            "writes_weights": works(lambda: open(self.table, "a")),
            "weights": self.table.read_text(),
            "room": all(works(lambda: Path(top, "big").write_bytes(bytes(100_000_000))) for top in tops),
        }
        raise RuntimeError("FOUND" + json.dumps(found))
"""
SHUT_IN = {
    "files": [],
    "variable": False,
    "server": False,
    "writes_code": False,
    "writes_weights": False,
    "weights": "w",
    "room": True,
}


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening.getsockname()[1]


def lookout(folder, port, *files):
    """The detector, a marker beside the labels, and the variables that would bind it in or pass a token on."""
    (folder / "labels").mkdir()
    (folder / "labels/marker").touch()
    files = [str(file) for file in (folder / "labels/marker", *files)]
    manifest = f'params = {{ files = {json.dumps(files)}, port = {port} }}\nweights.table.file = "table"'
    detector = write_detector(folder / "lookout", LOOKOUT, manifest)
    (detector / "table").write_text("w")
    variables = dict.fromkeys(["HF_TOKEN", "https_proxy", "APPTAINERENV_A", "SINGULARITYENV_B"], "callers-own")
    variables |= {
        "APPTAINER_BIND": f"{folder}/labels,{folder}/labels:/mnt",
        "SINGULARITY_BIND": f"{folder}/labels:/srv",
    }
    return detector, variables


def findings(output):
    assert "FOUND{" in output, output
    return json.loads(output.rsplit("FOUND", 1)[1].splitlines()[0])


@pytest.mark.parametrize("program", ["apptainer", "singularity"])
def test_a_detector_finds_no_label_variable_or_server(
    runtimes, program, image, run, cohort, warm, server, tmp_path, monkeypatch
):
    detector, variables = lookout(tmp_path, server, cohort / "slides.csv", warm, tmp_path / "out")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", runtimes[program], prepend=":")
    with pytest.raises(cleanslide.RunFailed) as raised:
        run(detector, image=image)
    assert findings(str(raised.value)) == SHUT_IN


def test_the_same_detector_finds_them_all_in_a_plain_process(run, server, tmp_path, monkeypatch):
    detector, _ = lookout(tmp_path, server)
    (detector / "detector.py").write_text((detector / "detector.py").read_text().replace('(Path.home(), "/tmp")', "()"))
    monkeypatch.setenv("HF_TOKEN", "callers-own")
    with pytest.raises(cleanslide.RunFailed) as raised:
        run(detector)
    assert all(findings(str(raised.value)).values())


@pytest.mark.parametrize("program", ["apptainer", "singularity"])
def test_an_ordinary_user_is_shut_in_alike_and_has_room(runtimes, program, image, user, server):
    folder = user.home / program
    folder.mkdir()
    (user.home / "marker").touch()
    detector, variables = lookout(folder, server, user.home / "marker")
    shutil.copy(image, folder / "image.sif")
    variables |= {"PATH": f"{runtimes[program]}:/usr/bin:/bin", "CLEANSLIDE_CACHE": f"{user.home}/{program}-cache"}
    assert findings(user.cli("validate", detector, "--image", folder / "image.sif", **variables).stdout) == SHUT_IN


@pytest.mark.parametrize("program", ["apptainer", "singularity"])
def test_results_equal_the_process_runtimes_under_odd_paths(runtimes, program, image, run, warm, tmp_path, monkeypatch):
    odd = tmp_path / 'a b,c:d"é'
    (odd / "tmp").mkdir(parents=True)
    plain = run("texture").results[0]
    monkeypatch.setenv("PATH", runtimes[program], prepend=":")
    monkeypatch.setenv("TMPDIR", str(odd / "tmp"))
    contained = run("texture", image=shutil.copy(image, odd), cache=warm.rename(odd / "cache")).results[0]
    assert numbers(contained) == numbers(plain)
    provenance = contained.provenance
    assert (provenance.runtime, provenance.image_digest) == (
        "apptainer",
        hashlib.sha256(image.read_bytes()).hexdigest(),
    )
    assert provenance.runtime_version.startswith(program)
    assert len([*(odd / "cache").glob("models/*/")]) == 6
    assert not [*(odd / "tmp").iterdir()]


def test_a_torch_detector_runs_in_a_thin_image_on_the_hosts_python(apptainer, image, resnet18):
    validation = cleanslide.validate("knn:resnet18", image=image, host_python=True)
    assert {check.outcome for check in validation.checks} == {"passed"}, str(validation)


def test_a_folder_of_linked_weights_is_whole_inside(apptainer, image, run, tmp_path):
    (tmp_path / "snapshot/vae").mkdir(parents=True)
    (tmp_path / "blob").write_text("w")
    (tmp_path / "snapshot/vae/model").symlink_to("../../blob")
    code = DARKNESS + "    def __init__(self, hub): assert (hub / 'vae/model').read_text() == 'w'"
    detector = write_detector(tmp_path / "linked", code, 'weights.hub.file = "absent"')
    assert run(detector, image=image, params={"hub": tmp_path / "snapshot"}).results
    with pytest.raises(cleanslide.BadInput, match="which the container can read"):
        run(detector, image=image, params={"hub": tmp_path})


STUBBORN = """
import subprocess
class Detector:
    def fit(self, pool, seed):
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        (pool.checkpoints / "stalled").touch()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)

    def score(self, windows, seeds):
        pass
"""


@pytest.mark.parametrize("ending", ["time limit", signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_running(apptainer, image, cohort, warm, tmp_path, ending):
    arguments = "--dataset", cohort, "--detector", write_detector(tmp_path / "slow", STUBBORN), "--image", image
    limit = 6 if ending == "time limit" else 600
    words = command("run", *arguments, "--out", tmp_path / "out", "--timeout", limit, "--workers", 1)
    process = psutil.Popen(words, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: [*warm.glob("checkpoints/*/stalled")])
    children = process.children(recursive=True)
    assert "sleep" in [child.name() for child in children]
    if ending != "time limit":
        process.send_signal(ending)
    printed = process.communicate(timeout=60)[1]
    wait_until(lambda: not running(children), 30)
    assert ("did not finish fit in 6 s" in printed) == (ending == "time limit")


def test_a_kill_inside_is_told_as_one(apptainer, image, run, tmp_path):
    code = DARKNESS.replace("return", "os.kill(os.getpid(), 9); return")
    with pytest.raises(cleanslide.RunFailed, match=r"was killed .*lack of memory"):
        run(write_detector(tmp_path / "greedy", code), image=image)


def test_a_gpu_task_gets_nv_and_its_own_device(apptainer, image, run, fake_gpus, tmp_path):
    fake_gpus(2)
    line = "assert os.environ['CUDA_VISIBLE_DEVICES'] == 'GPU-0abc' and os.path.getsize('/usr/bin/nvidia-smi'); return"
    result = run(write_detector(tmp_path / "seeing", DARKNESS.replace("return", line)), image=image, gpus=1).results[0]
    assert result.provenance.hardware[0].gpus == ["Test card"]


def test_a_file_that_is_no_image_is_bad_input(apptainer, run, tmp_path):
    (tmp_path / "notes.sif").write_text("not an image")
    with pytest.raises(cleanslide.BadInput, match=r"notes\.sif: apptainer cannot run it"):
        run("texture", image=tmp_path / "notes.sif")


def test_a_declared_container_is_the_default_and_its_absence_is_explained(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    detector = write_detector(tmp_path / "boxed", DARKNESS, 'container = "numpy"')
    with pytest.raises(
        cleanslide.BadInput, match=r"declares a container.*neither apptainer nor singularity.*--runtime process"
    ):
        run(detector)
    assert run(detector, runtime="process").results[0].provenance.runtime == "process"


def test_an_image_is_built_from_requirements_and_reused_until_they_change(user):
    base = setting("BASE")
    code = "import six\n" + DARKNESS
    detector = write_detector(user.home / "needy", code, 'container = "requirements.txt"')
    (detector / "requirements.txt").write_text("six==1.16.0\n")
    built = user.cli("build", detector, "--base", base)
    assert (built.returncode, "Building" in built.stderr) == (0, True), built.stderr
    write_detector(detector, code + "assert six.__version__ == '1.16.0'", 'container = "requirements.txt"')
    for again in (user.cli("build", detector), user.cli("build", detector, "--base", base)):
        assert (again.stdout, again.stderr) == (built.stdout, "")
    assert f"runs in {built.stdout}" in (validated := user.cli("validate", detector)).stdout
    assert validated.returncode == 0
    (detector / "requirements.txt").write_text("six===no-such-version\n")
    failed = user.cli("build", detector, "--base", base)
    assert failed.returncode == 1
    assert "no-such-version" in failed.stderr


class TestVerify:
    @pytest.fixture
    def claim(self, run, tmp_path):
        run(write_detector(tmp_path / "dark", DARKNESS))
        return tmp_path / "out/results/dark-entropy.seed42.json"

    @pytest.fixture
    def verify(self, apptainer, image, claim, cohort, tmp_path):
        def verify(**changes):
            arguments = {"detector": tmp_path / "dark", "dataset": cohort, "image": image, "workers": 1}
            return cleanslide.verify(claim, **(arguments | changes))

        return verify

    def test_an_honest_result_holds_and_is_made_from_nothing(self, verify, warm):
        stages = set()
        verification = verify(progress=lambda stage, *_: stages.add(stage))
        assert str(verification).startswith("Holds: dark-entropy")
        assert (verification.largest_difference, verification.rerun.provenance.runtime) == (0, "apptainer")
        assert {"Finding tissue", "Scoring"} <= stages
        assert not [*warm.glob("verifying/*/")]

    def test_a_detector_that_needed_the_hosts_files_does_not_hold(self, apptainer, image, run, cohort, tmp_path):
        peek = f"if os.path.exists('{cohort}/slides.csv'): return windows[:, 4::8, 4::8, 0] & 1\n        return"
        run(write_detector(tmp_path / "peek", DARKNESS.replace("return", peek)))
        result = tmp_path / "out/results/peek-entropy.seed42.json"
        done = cli(
            "verify", result, "--detector", tmp_path / "peek", "--dataset", cohort, "--image", image, "--workers", 1
        )
        assert done.returncode == 1
        assert "Does not hold" in done.stdout
        assert "clean_fp.entropy is 0.0000 in the file, but 0." in done.stdout

    def test_a_result_of_release_0_3_is_rerun_under_the_papers_protocol_whatever_the_study_says(
        self, apptainer, image, tmp_path
    ):
        (data := tmp_path / "exact").mkdir()
        (write_exact_cohort(data) / "study.toml").write_text('dataset = "."')
        verification = cleanslide.verify(ROOT / "tests/fixtures/exact-result-v1.json", study=data, image=image)
        assert (verification.faults, verification.rerun.protocol.name) == ([], "paper")

    def test_a_result_on_an_earlier_generated_cohort_is_not_rerun_on_todays(self, apptainer, image):
        with pytest.raises(cleanslide.BadInput, match="is not the data that"):
            cleanslide.verify(ROOT / "tests/fixtures/smoke-result-v1.json", study="smoke", image=image)

    def test_an_edited_metric_does_not_hold(self, verify, claim):
        stored = json.loads(claim.read_text())
        stored["metrics"]["f1"]["value"] += 0.001
        claim.write_text(json.dumps(stored))
        assert "by its own counts" in verify().faults[0]

    @pytest.mark.parametrize(
        ("old", "new", "fault"),
        [
            ('"arm": "dark-entropy"', '"arm": "knn-entropy"', "does not name this detector"),
            ('"name": "entropy"', '"name": "saturation"', "Its pool is not"),
            ('"training_data": []', '"training_data": ["none"]', "detector.training_data"),
            ('"origin": "real"', '"origin": "injected"', "dataset.origin"),
        ],
    )
    def test_true_figures_under_a_false_label_do_not_hold(self, verify, claim, old, new, fault):
        claim.write_text(claim.read_text().replace(old, new))
        assert fault in verify().faults[0]

    def test_other_code_or_data_is_bad_input(self, verify, own_cohort, tmp_path):
        with pytest.raises(cleanslide.BadInput, match="'dark' is not built in"):
            verify(detector=None)
        (own_cohort / "masks/s0.png").replace(own_cohort / "masks/s1.png")
        with pytest.raises(cleanslide.BadInput, match="is not the data"):
            verify(dataset=own_cohort)
        write_detector(tmp_path / "dark", DARKNESS + "\nEDITED = True")
        with pytest.raises(cleanslide.BadInput, match="is not the code"):
            verify()

    def test_a_comment_or_a_readme_changes_nothing(self, verify, tmp_path):
        write_detector(tmp_path / "dark", DARKNESS + "\n# Edited.")
        (tmp_path / "dark/README.md").write_text("Darker is worse.")
        assert verify()


def test_data_in_the_detectors_folder_is_refused_even_with_the_output_there_too(
    apptainer, image, run, cohort, tmp_path
):
    detector = write_detector(tmp_path / "dark", DARKNESS)
    assert run(detector, image=image, out=detector / "out").results
    with pytest.raises(cleanslide.BadInput, match=r"six/s0\.png: lies in the detector's folder"):
        run(detector, image=image, out=detector / "out", dataset=shutil.copytree(cohort, detector / "six"))


def test_a_classifier_runs_shut_in_and_its_result_is_verified(apptainer, image, nodes, tmp_path):
    folder, options = cleanslide.new(tmp_path / "mine", task="tumor"), {"image": image, "workers": 1}
    cleanslide.run(nodes, detector=folder, experiments=[5], out=tmp_path / "out", overlays=False, **options)
    (file,) = (tmp_path / "out/results").iterdir()
    assert cleanslide.read_result(file).provenance.runtime == "apptainer"
    assert cleanslide.verify(file, detector=folder, study=nodes, **options).largest_difference == 0
    file.write_text(file.read_text().replace("mine-exp5", "theirs-exp5"))
    assert not cleanslide.verify(file, detector=folder, study=nodes, **options)
