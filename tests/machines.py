"""Fixtures for the real programs: an ordinary user, the container runtimes, and a one-node Slurm."""

import os
import shutil
import socket
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from makers import ROOT, wait_until


def setting(name):
    if not (value := os.environ.get(f"CLEANSLIDE_TEST_{name}")):
        pytest.skip(f"CLEANSLIDE_TEST_{name} is not set")
    return value


@dataclass
class User:
    """Runs cleanslide without root's rights, on the system's Python, since root's own may lie in its home."""

    name: str
    home: Path
    runtime: str

    def cli(self, *arguments, **variables):
        environment = {
            "HOME": str(self.home),
            "PATH": f"{self.runtime}:/usr/bin:/bin",
            "PYTHONPATH": f"{self.home}/code/benchmark:{self.home}/packages",
            **{name: os.environ[name] for name in ("PIP_CERT", "PIP_INDEX_URL") if name in os.environ},
            **variables,
        }
        command = ["/usr/bin/python3", "-m", "cleanslide", *map(str, arguments)]
        identity = {"user": self.name, "group": self.name, "extra_groups": []}
        return subprocess.run(command, env=environment, cwd=self.home, capture_output=True, text=True, **identity)


@pytest.fixture(scope="session")
def runtimes():
    """The folders that hold Apptainer and SingularityCE."""
    return dict(zip(["apptainer", "singularity"], setting("RUNTIMES").split(":"), strict=True))


@pytest.fixture(scope="session")
def user(runtimes):
    name = setting("USER")
    with tempfile.TemporaryDirectory(prefix="cleanslide-user-", dir="/var/tmp") as folder:
        home, packages = Path(folder), sysconfig.get_path("purelib")
        shutil.chown(home, name, name)
        for part in ("benchmark", "containers", "datasets", "detectors", "leaderboards"):
            shutil.copytree(ROOT / part, home / "code" / part)
        if subprocess.run(["test", "-r", packages], user=name, group=name, extra_groups=[]).returncode == 0:
            (home / "packages").symlink_to(packages)
        else:
            heavy = shutil.ignore_patterns("torch", "nvidia", "triton")
            shutil.copytree(
                packages, home / "packages", ignore=lambda at, names: heavy(at, names) if at == packages else ()
            )
        yield User(name, home, runtimes["apptainer"])


@pytest.fixture(scope="session")
def image(request, tmp_path_factory, worker_id):
    """The stock NumPy image, built from its recipe once for all of pytest's workers."""
    base = setting("BASE")
    shared = tmp_path_factory.getbasetemp() if worker_id == "master" else tmp_path_factory.getbasetemp().parent
    with FileLock(shared / "numpy.lock"):
        if not (shared / "numpy.sif").exists():
            built = request.getfixturevalue("user").cli("build", "numpy", "--base", base)
            assert built.returncode == 0, built.stderr
            shutil.copy(built.stdout.strip(), shared / "numpy.sif")
    return shared / "numpy.sif"


@pytest.fixture
def apptainer(runtimes, monkeypatch):
    monkeypatch.setenv("PATH", runtimes["apptainer"], prepend=":")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def cluster():
    setting("SLURM")
    with tempfile.TemporaryDirectory(prefix="slurm-") as name, pytest.MonkeyPatch.context() as patch:
        folder, host = Path(name), socket.gethostname().split(".")[0]
        folder.chmod(0o755)
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n")
        (folder / "slurm.conf").write_text(f"""
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={free_port()}
SlurmdPort={free_port()}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
MaxArraySize=5
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=short Nodes=ALL MaxTime=5 State=UP
""")
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [
            f"--{what}={folder}/{file}"
            for what, file in (
                ("key-file", "key"),
                ("socket", "socket"),
                ("seed-file", "seed"),
                ("pid-file", "munged.pid"),
            )
        ]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        daemons = [subprocess.Popen(["munged", "--foreground", "--force", *files], **quiet)]
        try:
            wait_until((folder / "socket").exists, 20)
            daemons += [subprocess.Popen([daemon, "-D"], **quiet) for daemon in ("slurmctld", "slurmd")]
            wait_until(lambda: "idle" in subprocess.run(["sinfo"], capture_output=True, text=True).stdout, 60)
            yield folder
        finally:
            subprocess.run(["scancel", "--user=root"], **quiet)
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


@pytest.fixture
def fake_gpus(tmp_path, monkeypatch):
    """A stand-in for the driver's tool, which reports this many GPUs."""

    def install(count):
        (tmp_path / "bin").mkdir(exist_ok=True)
        script = tmp_path / "bin/nvidia-smi"
        script.write_text(
            "#!/bin/sh\n"
            + "".join(f"echo 'GPU-{index}abc, 24576, Default, [N/A], Test card'\n" for index in range(count))
        )
        script.chmod(0o755)
        monkeypatch.setenv("PATH", str(script.parent), prepend=":")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install
