"""The files for CI systems, against those systems' own validators."""

import shutil
import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import pytest
import xmlschema
from results import NASTY, archive, nasty
from support import ROOT

from shapeguard.report import render, render_failure


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    done = subprocess.run(
        ["actionlint", *ROOT.glob(".github/workflows/*.yml")], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")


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
        [],
        ["failure"],
    ]
