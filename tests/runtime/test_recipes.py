import re

import pytest

from cleanslide.errors import BadInput
from cleanslide.runtime.containers import recipe_for
from makers import ROOT

HEADER = "Bootstrap: docker\nFrom: python:3.11\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "%setup\n  touch here",
        HEADER + "%post\n  true\n  %PRE\n  touch here",
        HEADER + "%files\n  /etc/hostname /opt",
        HEADER + "%files\n  ../labels.csv /opt",
        HEADER + "%files\n  link /opt",
        HEADER + "%files\n  $(pwd) /opt",
        HEADER + "%files\n  container.def ../../outside",
        HEADER + "%post\n true\nBootstrap: localimage\nFrom: /data",
        "Bootstrap: localimage\nFrom: /data\n",
        "Bootstrap: docker\nFrom: python:3.11\nInclude: more\n",
    ],
)
def test_a_recipe_cannot_run_on_the_host_or_take_its_files(tmp_path, text):
    (folder := tmp_path / "detector").mkdir()
    (tmp_path / "labels.csv").touch()
    (folder / "link").symlink_to(tmp_path / "labels.csv")
    (folder / "container.def").write_text(text)
    with pytest.raises(BadInput, match=r"container\.def"):
        recipe_for("container.def", folder)


def test_the_base_is_an_argument_and_the_key_follows_what_is_copied_in(tmp_path, cache):
    (tmp_path / "lib").mkdir()
    (tmp_path / "container.def").write_text(f"# Mine\n{HEADER}\n%files\n  lib /opt/lib\n")
    keys = []
    for text in "abb":
        (tmp_path / "lib/module.py").write_text(text)
        (tmp_path / "detector.py").write_text(str(len(keys)))
        keys.append(recipe_for("container.def", tmp_path).key(cache))
    assert keys[0] != keys[1] == keys[2]
    recipe = recipe_for("container.def", tmp_path)
    assert recipe.on("docker://debian:12").text().startswith("Bootstrap: docker\nFrom: debian:12\n")
    assert recipe.on(str(tmp_path)).text().startswith(f"Bootstrap: localimage\nFrom: {tmp_path}\n")


def test_requirements_that_name_other_files_need_a_recipe(tmp_path):
    (tmp_path / "requirements.txt").write_text("six\n-r more.txt\n")
    with pytest.raises(BadInput, match=r"'-r more\.txt' names another file"):
        recipe_for("requirements.txt", tmp_path)


def test_the_gpu_image_pins_everything_for_one_cuda():
    lines = recipe_for("gpu", ROOT).files["requirements.txt"].read_text().split()
    names = {re.fullmatch(r"([\w-]+)==[\w.]+", line)[1] for line in lines}
    assert {"torch", "diffusers", "peft", "timm", "faiss-cpu"} <= names
    assert all(name.endswith("-cu12") for name in names if name.startswith("nvidia-"))
