"""`--help`, and completion in a real shell."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import typer.main
from typer.testing import CliRunner

from shapeguard.cli import app
from shapeguard.cli.help import GROUPS
from shapeguard.settings.options import COMMANDS

COMMAND_LINE = typer.main.get_command(app)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_groups_and_no_python_and_ends_with_examples_that_parse(name):
    text = CliRunner().invoke(app, [name, "--help"]).output
    options, _, examples = text.partition("\nExamples:\n")
    assert not re.search(r"[<>]|\b(str|int|None)\b|\[default|\[required", options)
    assert {"Revisions:", "Speed and limits:", "Output:"} <= set(options.splitlines())
    commands = [shlex.split(line.partition(" > ")[0]) for line in examples.splitlines() if "#" not in line]
    assert commands and all(words[:2] == ["shapeguard", name] for words in commands)
    for words in commands:
        COMMAND_LINE.commands[name].make_context(name, words[2:])


def test_each_option_of_a_group_exists():
    known = {item.name for name in COMMANDS for item in COMMAND_LINE.commands[name].params}
    assert {name for names in GROUPS.values() for name in names} - known == {"help"}


def test_bash_completes_commands_flags_and_values():
    lines = {
        "bis": "bisect",
        "diff --gi": "--git-bisect",
        "diff --kind feat": "feature_axis",
        "show --format h": "html",
    }
    lines |= {"diff --mode se": "search", "init --rev w": "worktree", "diff ": ""}
    script = 'eval "$(shapeguard --show-completion)"\n'
    for line in lines:
        script += f"COMP_WORDS=({shlex.join(['shapeguard', *line.split(' ')])}); COMP_CWORD={line.count(' ') + 1}\n"
        script += '_shapeguard_completion shapeguard; echo "${COMPREPLY[@]}"\n'
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], env={**os.environ, "PATH": path}, capture_output=True, text=True)
    # Where nothing is offered, the shell completes the names of files.
    assert done.stdout.splitlines() == list(lines.values()), done.stderr
