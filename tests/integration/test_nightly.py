"""The nightly job, through its real script, on a history made from releases."""

import json
import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import AFTER, BEFORE, EARLY, ROOT, SPLIT, tree_state, write_config

FILES = ["junit.xml", "report.html", "result.json", "summary.md"]


@pytest.fixture
def night(sg, work, clone, tmp_path):
    def run(*arguments, upstream=clone.path, **variables):
        (tmp_path / "summary").write_text("")
        environ = {
            "SHAPEGUARD_CACHE": str(sg.cache),
            "GITHUB_ACTIONS": "true",
            "GITHUB_EVENT_NAME": "schedule",
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
            **variables,
        }
        command = [sys.executable, ROOT / "scripts/nightly.py", "--upstream", upstream, "--report", "out", *arguments]
        done = subprocess.run(command, cwd=work, env={**os.environ, **environ}, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        report = {path.name: path.read_text() for path in sorted((work / "out").iterdir())}
        assert list(report) == FILES and (tmp_path / "summary").read_text() == report["summary.md"]
        return done, report

    return run


def counts(report):
    suite = ElementTree.fromstring(report["junit.xml"])[0]
    return int(suite.get("failures")), int(suite.get("errors"))


def test_a_quiet_night_a_regression_and_its_acceptance(sg, work, clone, night):
    culprit = clone.sha(AFTER)
    (work / "configs").mkdir()
    (work / "shapeguard.toml").write_text('corpus = ["configs"]')
    for name, revision in (("one", EARLY), ("two", BEFORE)):
        shutil.copy(SPLIT, work / f"configs/{name}.config")
        assert sg("record", f"configs/{name}.config", "--rev", revision, "--repo", clone.path).code == 0
    goldens = tree_state(work / "golden")

    clone.git("reset", "-q", "--hard", BEFORE)
    done, report = night()
    assert (done.returncode, counts(report)) == (0, (0, 0)) and "::error" not in done.stdout

    clone.git("branch", "-m", "renamed")
    clone.git("reset", "-q", "--hard", "origin/main")
    done, report = night()
    assert (done.returncode, counts(report)) == (1, (2, 0))
    assert all(culprit[:9] in content for content in (*report.values(), done.stdout))
    assert done.stdout.startswith(
        "Impact: checkpoints do not load, outputs were not compared, training differs.\n"
        "::error title=image (split_dims)%3A the feature axis moved,file=configs/one.config::"
    )
    result = json.loads(report["result.json"])
    (found,) = result["culprits"]
    assert {change["config"] for change in found["changes"]} == {"configs/one.config", "configs/two.config"}
    assert tree_state(work / "golden") == goldens

    (work.parent / "returnn").symlink_to(clone.path)
    accepted = sg(*result["accept"].split()[1:])
    assert (
        "the feature axis moved" in accepted.out and "Changed: configs/one.config (train), configs/two" in accepted.out
    )
    assert night()[0].returncode == 0


def test_a_failure_of_the_infrastructure_is_neither_a_pass_nor_a_regression(sg, work, clone, night):
    write_config(work / "net.config", before="import time; time.sleep(config.int('pause', 0))")
    assert sg("record", "net.config", "--repo", clone.path).code == 0
    for arguments, upstream, code in (
        ([], work / "absent", 3),
        (["--set", "pause=30", "--timeout", "0.5"], clone.path, 3),
        (["--rev", "no-such-branch"], clone.path, 2),
        (["--no-such-flag"], clone.path, 2),
    ):
        done, report = night("net.config", *arguments, upstream=upstream)
        assert (done.returncode, counts(report)) == (code, (0, 1))
        assert json.loads(report["result.json"])["exit_code"] == code
        assert all("Could not finish" in text for text in (done.stdout, report["summary.md"], report["report.html"]))


def test_a_pull_request_does_not_fail_for_what_others_have_merged_meanwhile(library, work, night):
    config = library.model(2)
    lagging = library.commit("the base that the event names")
    library.git("checkout", "-qb", "pull")
    library.write({"mlib/notes.py": ""})
    head = library.commit("harmless")
    library.git("checkout", "-q", "main")
    library.model(3)
    library.commit("another's change")
    library.git("merge", "-q", "--no-ff", "--no-edit", "pull")
    (work / "event.json").write_text(json.dumps({"pull_request": {"base": {"sha": lagging}, "head": {"sha": head}}}))
    event = {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_EVENT_PATH": str(work / "event.json")}
    bases = ([], ["--base", lagging], ["--base", "HEAD~2"])
    assert [night(config, *library.flags(), *base, **event)[0].returncode for base in bases] == [0, 0, 1]
    target = {**event, "GITHUB_EVENT_NAME": "pull_request_target"}
    assert night(config, *library.flags(), "--rev", "worktree", **target)[0].returncode == 0
    # The branch has merged the newer main itself, and is guarded at its head.
    library.git("update-ref", "refs/remotes/origin/main", "HEAD^1")
    pull = {"base": {"sha": lagging, "ref": "main"}, "head": {"sha": library.sha("HEAD")}}
    (work / "event.json").write_text(json.dumps({"pull_request": pull}))
    assert night(config, *library.flags(), **event)[0].returncode == 0


def test_an_edited_config_is_not_blamed_on_a_commit(sg, work, history):
    flags = ["net.config", "--repo", history.path]
    write_config(work / "net.config")
    sg("record", *flags, "--rev", BEFORE)
    write_config(work / "net.config", extern_data={"data": {"dim": 7}})
    origin = work / "golden/net.config.origin"
    origin.write_text(origin.read_text().replace('"python": "3', '"python": "2'))
    result = sg("diff", *flags, "--rev", AFTER, "--bisect")
    assert result.code == 1 and "First changed" not in result.out
    assert "the config, the settings or the environment have changed" in result.out
    assert "The goldens were recorded with python 2" in result.out


def test_only_prune_deletes_a_golden(sg, work):
    flags = [".", "--rev", f"pypi:{BEFORE}"]
    for name in "ab":
        write_config(work / f"{name}.config")
    assert "New: a.config (train), b.config (train)." in sg("record", *flags).out
    (work / "b.config").unlink()
    assert "which --prune removes: b.config" in sg("record", *flags).out
    assert sg("record", "a.config", *flags[1:], "--prune").code == 0 and (work / "golden/b.config.golden").exists()
    result = sg("diff", *flags)
    assert result.code == 1 and result.out.endswith(f"shapeguard record . --rev pypi:{BEFORE} --prune\n")
    assert sg.json("record", *flags, "--prune").json["pruned"] == ["b.config"]
    assert sg("diff", *flags).code == 0 and not list((work / "golden").glob("b.*"))


def test_a_file_with_a_golden_is_compared_and_never_pruned_however_it_looks(sg, work):
    flags = [".", "--rev", f"pypi:{BEFORE}"]
    (work / "odd.py").write_text("exec(open('emptied.config').read())")
    write_config(work / "emptied.config")
    assert sg("record", "odd.py", *flags).code == 0
    (work / "emptied.config").write_text("#!rnn.py\n")
    assert [case["status"] for case in sg.json("diff", *flags).json["cases"]] == ["changed", "changed"]
    assert sg.json("record", *flags, "--prune").json["pruned"] == []
    assert [case["status"] for case in sg.json("diff", *flags).json["cases"]] == ["unbuildable", "unbuildable"]
