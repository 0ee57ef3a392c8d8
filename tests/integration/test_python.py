"""The Python API and the pytest plugin."""

import os
import shutil
import subprocess
import sys

import pytest
from support import AFTER, BEFORE, EARLY, LATE, SPLIT, write_config

from shapeguard.api import Guard, Options, UsageError

OWN_TESTS = """
import pytest

@pytest.mark.parametrize("dims", [(-1, 1)], ids=["a/b"])
def test_image(shapeguard_snapshot, dims):
    image = {"class": "split_dims", "from": "data", "axis": "F", "dims": dims}
    shapeguard_snapshot({"output": image}, {"data": {"dim": 4}})
    shapeguard_snapshot({"output": {"class": "copy", "from": "data"}}, {"data": {"dim": 4}}, mode="eval")
"""


def test_the_api_records_diffs_and_bisects(work, shared, history, monkeypatch):
    monkeypatch.chdir(work)
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(shared / "cache"))
    config = shutil.copy(SPLIT, work / "net.config")
    with Guard(Options(repo=history.path)) as guard:
        assert guard.record([config], rev=EARLY).exit_code == 0
        result = guard.diff([config], rev=LATE, bisect=True)
        assert (result.exit_code, [item.status for item in result.comparisons]) == (1, ["changed"])
        assert [(change.layer, change.kind) for change in result.changes if not change.caused_by] == [
            ("image", "feature_axis")
        ]
        for found in (result, guard.bisect(EARLY, LATE, [config])):
            assert [(item.is_exact, item.after.commit) for item in found.culprits] == [(True, history.sha(AFTER))]
        guard.record([config], rev=LATE)
        (why,) = guard.diff([config], rev=EARLY, bisect=True).search.unconfirmed.values()
        assert why.endswith("a later revision")
        write_config(work / "net.config")
        assert guard.diff([config], base=EARLY, rev=LATE).exit_code == 0
        with pytest.raises(UsageError, match="is a list"):
            guard.diff("net.config")


@pytest.fixture
def run_pytest(work, shared):
    def run(revision, *flags):
        command = [sys.executable, "-m", "pytest", "-q", "-rA", f"--shapeguard-rev=pypi:{revision}", *flags]
        environ = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
        done = subprocess.run(
            command,
            cwd=work,
            env={**environ, "SHAPEGUARD_CACHE": str(shared / "cache")},
            capture_output=True,
            text=True,
        )
        return done.stdout.splitlines()[-1].rpartition(" in ")[0], done.stdout

    return run


def test_the_plugin_has_a_test_for_each_case_and_a_fixture(work, run_pytest):
    (work / "shapeguard.toml").write_text('corpus = ["configs"]')
    write_config(work / "configs/plain.config")
    write_config(work / "configs/gone.config")
    shutil.copy(SPLIT, work / "configs/split.config")
    (work / "test_own.py").write_text(OWN_TESTS)
    outcome, out = run_pytest(BEFORE, "--shapeguard")
    assert outcome == "4 failed" and "--shapeguard-update accepts this" in out and not (work / "golden").exists()
    assert run_pytest(BEFORE, "--shapeguard", "--shapeguard-update", "-n2")[0] == "4 passed"
    (work / "configs/gone.config").unlink()
    outcome, out = run_pytest(AFTER, "--shapeguard")
    assert outcome == "3 failed, 1 passed" and "PASSED shapeguard::configs/plain.config[train]" in out
    assert "image (split_dims): the feature axis moved" in out and "output (split_dims): the feature axis moved" in out
    assert run_pytest("0.0.0.1", "--shapeguard", "-k", "plain")[0] == "3 deselected, 1 error"


def test_a_run_that_does_not_use_the_plugin_imports_next_to_nothing(work, run_pytest):
    loaded = "{name for name in sys.modules if name.startswith('shapeguard')}"
    expected = "{'shapeguard', 'shapeguard.verify', 'shapeguard.plugin'}"
    (work / "test_own.py").write_text(f"import sys\ndef test():\n    assert {loaded} == {expected}\n")
    assert run_pytest(BEFORE)[0] == "1 passed"
