"""The Python API and the pytest plugin."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from support import AFTER, BEFORE, CONFIGS, EARLY, LATE, PINNED, SPLIT, write_config

from shapeguard.api import Guard, Options, UsageError
from shapeguard.revisions.environment import describe_environment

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
        with pytest.raises(UsageError, match="Give a list"):
            guard.diff("net.config")


@pytest.fixture
def guard(work, shared, history, monkeypatch):
    monkeypatch.chdir(work)
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(shared / "cache"))
    with Guard(Options(repo=history.path)) as guard:
        yield guard


def test_a_misspelt_kind_is_refused_and_never_reads_as_unchanged(guard):
    with pytest.raises(UsageError, match="'dtypes'"):
        guard.diff([SPLIT], base=BEFORE, rev=AFTER, kind="dtypes")
    with pytest.raises(UsageError, match="'feature-axis'"):
        guard.bisect(BEFORE, AFTER, [SPLIT], kind="feature-axis")
    result = guard.diff([SPLIT], base=BEFORE, rev=AFTER, kind="feature_axis")
    cause = result.changes[0]
    assert (result.exit_code, cause.before, cause.after) == (1, "[B, T, 40, F=1]", "[B, T, F=40, 1]")
    assert cause.place == ("returnn.tf.layers.basic", "SplitDimsLayer")


def test_the_other_commands_are_methods_too(guard, work):
    shown = guard.show(SPLIT, rev=BEFORE)
    assert (shown.exit_code, [case.mode for case in shown.outcomes]) == (0, ["train"])
    checked = guard.check([CONFIGS / "laws.config"], rev=PINNED)
    assert checked.exit_code == 1 and ("copied", "out_type") in {(t.layer, t.law) for _, t, _ in checked.violations}
    upgraded = guard.upgrade([write_config(work / "net.config", before="behavior_version = 28")], rev=PINNED)
    assert (upgraded.exit_code, [step.version for step in upgraded.cases[0].steps]) == (0, [29, 30])
    fuzzed = guard.fuzz(BEFORE, BEFORE, examples=2, layer_class=["copy"])
    assert (fuzzed.exit_code, fuzzed.finds, len(fuzzed.comparisons)) == (0, [], 2)


def test_each_revision_is_built_in_its_own_environment(guard, work, tmp_path):
    other = tmp_path / "python"
    other.write_text(f'#!/bin/sh\nexec "{sys.executable}" -X size=5 "$@"\n')
    other.chmod(0o755)
    network = "{'output': {'class': 'linear', 'activation': None, 'from': 'data', 'n_out': size}}"
    write_config(work / "net.config", network, "import sys\nsize = int(sys._xoptions.get('size', 2))")
    session = guard._session
    usual = session.resolver.resolve(BEFORE)
    moved = replace(usual, environment=describe_environment(other, session.processes))
    case = session.corpus(["net.config"]).cases[0]
    # The second round is answered by the cache on disk.
    for _ in range(2):
        session.runner.forget()
        sides = session.runner.require([(usual, [case]), (moved, [case])])
        assert [side[case].snapshot.layers[-1].axes[-1].size for side in sides] == [2, 5]
    assert not session.runner.built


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
    write_config(work / "configs/plain.config", before="raise ImportError")
    outcome, out = run_pytest(BEFORE, "--shapeguard", "--shapeguard-update", "-k", "plain")
    assert outcome == "1 failed, 3 deselected" and "no longer guarded" in out


def test_the_fixture_fails_with_the_reason_for_a_network_that_cannot_be_built(work, run_pytest):
    layers = {"unknown": "{'class': 'nope'}", "function": "{'class': 'eval', 'eval': print}"}
    call = "shapeguard_snapshot({'output': %s}, {'data': {'dim': 3}})"
    tests = (f"def test_{name}(shapeguard_snapshot):\n    {call % layer}\n" for name, layer in layers.items())
    (work / "test_own.py").write_text("".join(tests))
    outcome, out = run_pytest(BEFORE, "--shapeguard-update")
    assert outcome == "2 failed" and "AttributeError" not in out
    assert "does not build" in out and "unknown layer class 'nope'" in out and "output/eval is a function" in out


def test_a_run_that_does_not_use_the_plugin_imports_next_to_nothing(work, run_pytest):
    loaded = "{name for name in sys.modules if name.startswith('shapeguard')}"
    expected = "{'shapeguard', 'shapeguard.verify', 'shapeguard.plugin'}"
    (work / "test_own.py").write_text(f"import sys\ndef test():\n    assert {loaded} == {expected}\n")
    assert run_pytest(BEFORE)[0] == "1 passed"
