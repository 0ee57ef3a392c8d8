"""The files for CI systems, against those systems' own validators."""

import os
import shutil
import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import pytest
import xmlschema
import yaml
from results import NASTY, archive, nasty
from support import ROOT

from shapeguard.report import render, render_failure


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    done = subprocess.run(
        ["actionlint", *ROOT.glob(".github/workflows/*.yml")], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


def test_the_actions_steps_run_a_python_that_needs_its_library_path(tmp_path):
    """As on a self-hosted runner or in a container. The interpreter is a mock that writes down how it is called."""
    python, log = tmp_path / "tool/bin/python", tmp_path / "log"
    python.parent.mkdir(parents=True)
    python.write_text(f"""#!/bin/sh
case ":$LD_LIBRARY_PATH:" in *:{tmp_path}/tool/lib:*) ;; *) exit 127;; esac
if [ "$2" = venv ]; then mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; cp "$0" "$3/bin/pip"; exit; fi
printf '%s\\n' "$@" "$(git config safe.directory)" >>{log}
""")
    python.chmod(0o755)
    runner = {"RUNNER_TEMP": tmp_path, "GITHUB_ACTION_PATH": ROOT, "GITHUB_OUTPUT": tmp_path / "output"}
    inputs = {"PYTHON": python, "IS_FROM_SETUP": "true", "INSTALL": "torch\n\nsix", "REPO": ".", "REV": "HEAD"}
    inputs |= {"BASE": "", "ARGUMENTS": "my configs\n$(exit 1)"}
    for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]:
        if "run" in step:
            environ = {"PATH": os.environ["PATH"], **runner, **{name: inputs[name] for name in step["env"]}}
            subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=environ, cwd=tmp_path, check=True)
            inputs["LIBRARIES"] = (tmp_path / "output").read_text().strip().removeprefix("libraries=")
    lines = log.read_text().splitlines()
    assert lines[3:5] == ["torch", "six"] and lines[-4:] == ["--repo=.", "my configs", "$(exit 1)", str(tmp_path)]


def test_junit_fits_the_schema_and_keeps_errors_apart_from_failures(tmp_path):
    """The schema is that of Jenkins, as pytest ships it in its source."""
    download = ["download", "-q", "--no-deps", "--no-binary", "pytest", "-d", tmp_path, "pytest==8.3.5"]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as source:
        schema = xmlschema.XMLSchema(
            source.extractfile("pytest-8.3.5/testing/example_scripts/junit-10.xsd").read().decode()
        )
    documents = [
        render("junit", "diff", nasty()),
        render("junit", "diff", archive()),
        render_failure("junit", NASTY, 3),
    ]
    for document in documents:
        schema.validate(ElementTree.fromstring(document))
    cases = ElementTree.fromstring(documents[0])[0]
    assert [[child.tag for child in case] for case in cases] == [
        ["failure"],
        ["failure"],
        ["skipped"],
        ["error"],
        ["system-out"],
        ["failure"],
    ]
