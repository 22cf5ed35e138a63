import re

import typer

import cleanslide
from cleanslide.cli.app import app
from makers import ROOT, cli


def test_the_version_is_the_packages_and_the_changelogs_newest():

    assert cli("--version").stdout == f"cleanslide {cleanslide.__version__}\n"
    assert re.search(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())[1] == cleanslide.__version__


def test_every_command_has_help_in_whole_sentences():
    commands = typer.main.get_command(app).commands
    assert {"run", "score", "board", "check", "fit", "apply", "cache"} <= commands.keys()
    for name, command in commands.items():
        for text in (command.help, *(parameter.help for parameter in command.params)):
            assert re.fullmatch(r"[A-Z].*\.( +\[default: .*\])?", text or ""), (name, text)
