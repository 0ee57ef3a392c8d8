"""What holds whatever goes wrong: the user's repository, child processes and the cache."""

import contextlib
import json
import os
import pty
import random
import resource
import shutil
import signal
import time

import psutil
import pytest
from support import AFTER, BEFORE, EARLY, LATE, SPLIT, Shell, by_config, tree_state, write_config


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def busy_clone(clone):
    """Dirty, with a stash, and in the middle of a bisect of its own."""
    (clone.path / "returnn/log.py").write_text("# stashed")
    clone.git("stash")
    clone.git("bisect", "start", LATE, EARLY)
    with (clone.path / "returnn/config.py").open("a") as file:
        file.write("# edited\n")
    (clone.path / "untracked").write_text("")
    return clone


@pytest.fixture
def cold(sg, tmp_path):
    """A shell with a cache of its own."""
    return Shell(sg.cwd, tmp_path / "cache")


def answer(result):
    assert result.code == 0, result.err
    return [culprit["commit"] for culprit in result.json["culprits"]]


def test_the_repository_is_only_read(sg, busy_clone):
    before = tree_state(busy_clone.path)
    # As in a hook, where git's variables point at the user's repository.
    hook = {"GIT_DIR": str(busy_clone.path / ".git"), "GIT_INDEX_FILE": str(busy_clone.path / ".git/index")}
    assert answer(sg.json("bisect", EARLY, LATE, SPLIT, cwd=busy_clone.path, env=hook)) == [busy_clone.sha(AFTER)]
    assert sg("show", SPLIT, cwd=busy_clone.path).code == 0
    assert tree_state(busy_clone.path) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_signal(sg, busy_clone, work, tmp_path, number):
    started, scratch = tmp_path / "started", tmp_path / "scratch"
    scratch.mkdir()
    start = "subprocess.Popen(['sh', '-c', 'sleep 600; true'], start_new_session=True, env={})"
    hang = f"child = subprocess.Popen(['sleep', '600'])\nopen({str(started)!r}, 'w')\nchild.wait()"
    config = write_config(work / "hang.config", before=f"import subprocess\n{start}\n{hang}")
    before = tree_state(busy_clone.path)
    process = sg.start("bisect", EARLY, LATE, config, cwd=busy_clone.path, env={"TMPDIR": str(scratch)})
    wait_until(started.exists)
    children = psutil.Process(process.pid).children(recursive=True)
    assert any(child.name() == "sleep" for child in children)
    process.send_signal(number)
    _, err = process.communicate()
    assert process.returncode in (130, -number) and "Traceback" not in err
    wait_until(lambda: not any(map(is_alive, children)))
    assert tree_state(busy_clone.path) == before
    assert list(scratch.iterdir()) == []


def test_a_closed_pipe_changes_nothing_and_a_daemon_ends_with_the_run(sg, library, work):
    daemon = "subprocess.run('setsid sleep 600 >/dev/null 2>&1 & echo $! >>" + str(work / "pids") + "', shell=True)"
    config = library.model(2, before=f"import os, subprocess\n{daemon}\nos.write(1, b'chatter')")
    library.commit("first")
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ("diff", config, *library.flags(), "--base", "HEAD", "--report", "out", "-v")
    assert sg.start(*arguments, stdout=writer, stderr=writer).wait() == 0
    os.close(writer)
    assert [case["status"] for case in json.loads((work / "out/result.json").read_text())["cases"]] == ["same"]
    pids = list(map(int, (work / "pids").read_text().split()))
    assert pids and not any(map(psutil.pid_exists, pids))


def test_a_config_that_hangs_exits_or_crashes_costs_only_its_own_case(sg, work):
    faults = {
        "hangs": "import time; time.sleep(600)",
        "crashes": "import ctypes; ctypes.string_at(0)",
        "vanishes": "import os; os._exit(0)",
        "exits": "import sys; sys.exit(0)",
        "reads": "input()",
        "fine": "print('{\"done\": true}')",
    }
    for name, source in faults.items():
        write_config(work / f"{name}.config", before=source)
    result = sg.json("record", ".", "--rev", f"pypi:{BEFORE}", "--mode", "train", "--timeout", 10)
    cases = by_config(result.json["cases"])
    assert result.code == 3
    assert [name for name, case in cases.items() if case["built"]] == ["fine.config"]
    assert "timed out" in cases["hangs.config"]["error"] and "signal 11" in cases["crashes.config"]["error"]
    recorded = {path.name.partition(".")[0] for path in (work / "golden").glob("*.golden")}
    assert recorded == {"exits", "reads", "fine"}

    revisions = ("--base", f"pypi:{BEFORE}", "--rev", f"pypi:{BEFORE}")
    result = sg.json("diff", "crashes.config", "fine.config", "--mode", "train", *revisions)
    assert (result.code, [case["status"] for case in result.json["cases"]]) == (3, ["unfinished", "same"])


def test_a_killed_run_resumes_and_builds_nothing_twice(cold, history, work, tmp_path):
    config, tally = work / "net.config", tmp_path / "tally"
    config.write_text(
        SPLIT.read_text() + f"import returnn\nprint(returnn.__version__, file=open({str(tally)!r}, 'a'))\n"
    )
    arguments = ("bisect", EARLY, LATE, config, "--repo", history.path, "--mode", "train")
    process = cold.start(*arguments)
    for _ in range(3):
        assert process.stderr.readline().startswith("building")
    process.kill()
    process.communicate()
    assert answer(cold.json(*arguments)) == [history.sha(AFTER)]
    assert [tally.read_text().split().count(version) for version in (EARLY, LATE)] == [1, 1]
    assert cold.json(*arguments).json["revisions_built"] == 0


def test_a_shared_damaged_or_full_cache_gives_no_wrong_result(cold, history):
    arguments = ("bisect", EARLY, LATE, SPLIT, "--repo", history.path, "--format", "json")
    for process in [cold.start(*arguments), cold.start(*arguments)]:
        out, _ = process.communicate()
        assert process.returncode == 0 and history.sha(AFTER) in out

    # Damage that leaves every file well-formed: each entry gets another's content, and one tree is the other.
    for part in ("builds", "bytecode", "edits", "libraries"):
        entries = sorted(path for path in (cold.cache / part).rglob("*") if path.is_file())
        contents = [path.read_bytes() for path in entries]
        random.Random(0).shuffle(contents)
        for path, content in zip(entries, contents, strict=True):
            path.write_bytes(content)
    for path in (cold.cache / "trees").rglob("layers/basic.py"):
        path.write_text(history.git("show", f"{EARLY}:returnn/tf/layers/basic.py"))
    assert answer(cold(*arguments)) == [history.sha(AFTER)]

    for part in ("builds", "trees"):
        shutil.rmtree(cold.cache / part)
    full = cold(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    assert (full.code, full.out) == (3, "") and "File size limit exceeded" in full.err
    assert answer(cold(*arguments)) == [history.sha(AFTER)]

    (cold.cache / "not ours").write_text("")
    (cold.cache / "tensors" / "of a run that was killed").mkdir(parents=True)
    assert "builds" in cold("cache", "info").out
    assert cold("cache", "clear").code == 0
    assert [path.name for path in cold.cache.iterdir()] == ["not ours"]


def test_a_terminal_gets_a_progress_bar(sg, work):
    reader, terminal = pty.openpty()
    config = write_config(work / "net.config")
    process = sg.start("show", config, "--rev", f"pypi:{BEFORE}", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(reader, 4096):
            shown += chunk
    os.close(reader)
    assert "━" in shown.decode() and f"building at pypi:{BEFORE}" in shown.decode()
    assert "\x1b" not in process.communicate()[0]
