"""Clones whose top is the package, and several clones that move together."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import ENVIRONMENT
from support import PINNED, Library, Repo, statuses, tree_state

from shapeguard.api import Guard, Options, UsageError
from shapeguard.report import render
from shapeguard.revisions.sources import Sources
from shapeguard.revisions.trees import Trees
from shapeguard.system.processes import ProcessGroup


def repository(path, files):
    path.mkdir(parents=True)
    repo = Library(path)
    repo.git("init", "-q", "-b", "main")
    repo.write(files)
    return repo


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["__init__.py", "users/__init__.py"], "clone"),
        (["__init__.py", "returnn/__init__.py", "returnn/config.py"], "clone"),
        (["__init__.py", "returnn/__init__.py", "returnn/log.py"], "returnn"),
        (["__init__.py", "rnn.py"], "returnn"),
        (["src/models/__init__.py", "tests/__init__.py"], "models"),
        (["clone/__init__.py", "helpers/__init__.py"], "clone"),
        (["README"], "returnn"),
    ],
)
def test_the_package_is_inferred_from_a_clone(tmp_path, files, expected):
    repo = repository(tmp_path / "clone", dict.fromkeys(files, ""))
    repo.commit("first")
    repo.git("clone", "-q", "--bare", ".", str(tmp_path / "clone.git"))
    assert [list(Sources([tmp_path / name], None, None).clones) for name in ("clone", "clone.git")] == [[expected]] * 2


def test_what_cannot_be_inferred_is_asked_for(tmp_path):
    two = repository(tmp_path / "two", {"a/__init__.py": "", "b/__init__.py": ""}).path
    dashed = repository(tmp_path / "my-recipes", {"__init__.py": ""}).path
    for arguments, message in [
        (([two], None, None), "holds the packages a, b. Say with --package"),
        (([dashed], None, None), "is itself a package. Say with --package"),
        (([two, two], "a", None), "each --repo has to hold another package"),
        (([two], "a", "absent@v1"), "--returnn absent@v1: no such folder"),
    ]:
        with pytest.raises(UsageError, match=message):
            Sources(*arguments)
    assert list(Sources([dashed], "recipes", None).clones) == ["recipes"]


def test_a_clone_in_a_folder_of_another_name_is_known_by_its_origin_or_by_the_flag(library, tmp_path):
    origin = repository(tmp_path / "recipes", {"__init__.py": "", "a.py": "from recipes import b"})
    origin.commit("first")
    origin.git("clone", "-q", ".", str(tmp_path / "old"))
    assert list(Sources([library.path, tmp_path / "old"], None, None).clones) == ["mlib", "recipes"]
    assert list(Sources([library.path, tmp_path / "old"], "ours", None).clones) == ["mlib", "ours"]


def test_revisions_are_not_taken_for_returnns_in_the_clone_of_another_package(library, history, monkeypatch):
    library.commit("first")
    monkeypatch.chdir(library.path)
    with Guard(Options(returnn=str(history.path))) as guard, pytest.raises(UsageError, match="Give --package mlib"):
        guard.diff([library.model(2)], base="HEAD")


def test_a_copy_of_a_large_repository_holds_what_builds_ask_for_and_no_more(library, work, shared):
    files = {
        "__init__.py": "",
        "users/a/model.py": f"from ..b import sizes\nSIZE = sizes.SIZE\n{Library.MODEL}",
        "users/b/sizes.py": "SIZE = 2",
        "users/b/hidden/deep/size.py": "SIZE = 2",
        "users/b/size.txt": "2",
        "users/b/listed/one": "",
        "users/b/counted/size": "2",
        **{f"users/c/{index}.py": "" for index in range(50)},
    }
    here = "import importlib, os, pathlib\nhere = pathlib.Path(__file__).parents[1] / 'b'"
    sizes = {
        "by_name": "importlib.import_module('.'.join(['recipes', 'users', 'b', 'hidden', 'deep', 'size'])).SIZE",
        "if_there": "int((here / 'size.txt').read_text()) if (here / 'size.txt').exists() else 2",
        "by_command": "int(os.popen(f'cat {here}/counted/size || echo 2').read())",
        "listing": "1 + len(os.listdir(here / 'listed'))",
    }
    files |= {f"users/a/{name}.py": f"{here}\nSIZE = {size}\n{Library.MODEL}" for name, size in sizes.items()}
    repo = repository(work / "recipe/recipes", files)
    (repo.path / "users/link").symlink_to("a")
    path = f"import sys; sys.path.insert(0, '{repo.path.parent}')"
    configs = [library.config(name, f"{path}\nfrom recipes.users.a.{name} import Model") for name in ("model", *sizes)]
    configs.append(library.config("linked", "from recipes.users.link.model import Model"))
    repo.commit("first")
    repo.write({"users/c/0.py": "edited"})
    repo.commit("unrelated")
    repo.write({"users/b/sizes.py": "SIZE = 3", "users/b/hidden/deep/size.py": "SIZE = 3"})
    repo.write({"users/b/size.txt": "3", "users/b/listed/two": "", "users/b/counted/size": "3"})
    culprit = repo.commit("three")
    repo.write({"users/a/model.py": files["users/a/model.py"] + "# A remark.\n"})
    repo.commit("remark")
    # A clone can lack a large blob.
    blob = repo.sha("HEAD:users/c/0.py")
    (repo.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    before = tree_state(repo.path)
    with Guard(Options(repo=repo.path, returnn=PINNED, modes=["eval"])) as guard:
        result = guard.bisect("HEAD~3", "HEAD", configs)
        assert set(statuses(guard.diff(configs, base="HEAD", rev="worktree")).values()) == {"same"}
    (found,) = result.culprits
    assert found.after.commit == culprit and len(found.changes) == len(configs)
    copies = list(shared.glob("cache/trees/recipes-*/*/recipes"))
    assert copies and not any((copy / "users/c").exists() for copy in copies) and tree_state(repo.path) == before


def test_several_clones_are_searched_together_by_date_and_the_culprit_names_its_package(library, work, sg, release):
    sizes = repository(work / "sizes", {"__init__.py": "", "table.py": "SIZE = 2"})
    config = library.model("table.SIZE * FACTOR", before="from sizes import table\nFACTOR = 1")
    library.commit("first", "2024-01-01")
    sizes.commit("first", "2024-01-02")
    library.write({"mlib/other.py": ""})
    library.commit("other", "2024-02-01")
    sizes.write({"table.py": "SIZE = 3"})
    three = sizes.commit("three", "2024-03-01")
    library.model("table.SIZE * FACTOR", before="from sizes import table\nFACTOR = 2")
    twice = library.commit("twice", "2024-04-01")
    sizes.commit("nothing", "2024-05-01")
    flags = [config, "--repo", library.path, "--repo", sizes.path, "--returnn", release(PINNED), "--mode", "eval"]
    assert sg("record", *flags, "--rev", "2024-01-15").code == 0
    night = sg.json("diff", *flags, "--rev", "HEAD", "--bisect").json
    assert [(item["package"], item["commit"]) for item in night["culprits"]] == [("sizes", three), ("mlib", twice)]
    assert f"--rev mlib@{twice},sizes@{sizes.sha('HEAD')}" in night["accept"]
    with Guard(Options(repo=[library.path, sizes.path], returnn=PINNED, modes=["eval"])) as guard:
        result = guard.bisect("2024-01-15", "2024-03-15", [config], patches=True)
        assert f"First changed in sizes@{three[:9]} (2024-03-01) three" in render("text", "bisect", result)
        assert f",sizes@{three} " in result.bug_reports[0].command and result.bug_reports[0].files == ["sizes/table.py"]
        alone = guard.diff([library.model(2, "alone")], base="worktree", rev="worktree")
        assert "No case imports sizes, so its revisions were not tested" in render("text", "diff", alone)
        with pytest.raises(UsageError, match="is a revision of one package"):
            guard.show(config, rev=three)


graphs = st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(0, 6), st.integers(0, 9)), max_size=7)


@settings(max_examples=15)
@given(graphs, graphs)
def test_the_merged_history_has_each_commit_once_and_each_step_moves_one_clone(tmp_path, one, other):
    folder, expected = Path(tempfile.mkdtemp(dir=tmp_path)), set()
    for name, commits in {"returnn": one, "mlib": other}.items():
        script = ""
        # The first three commits are a line, whose end is the good one.
        for index, (back, merged, time) in enumerate([(0, None, 0)] * 3 + commits):
            script += f"commit refs/heads/main\nmark :{index + 1}\ncommitter t <> {time} +0000\ndata 0\n"
            script += f"from :{max(index - back, 1)}\n" if index else ""
            script += f"merge :{merged + 1}\n" if merged is not None and merged + 1 < max(index - back, 1) else ""
            script += f"M 644 inline {name}/__init__.py\ndata <<END\n{index}\nEND\n"
            script += f"reset refs/tags/c{index}\nfrom :{index + 1}\n"
        repo = repository(folder / name, {})
        repo.git("fast-import", "--quiet", "--force", stdin=script)
        if repo.git("merge-base", "c2", "main") != repo.sha("c2"):
            tip = repo.git("commit-tree", "-p", "main", "-p", "c2", "-m", "merge", "main^{tree}")
            repo.git("update-ref", "refs/heads/main", tip)
        expected |= {(name, sha) for sha in Repo(repo.path).git("rev-list", "c2..main").split()}
    with contextlib.closing(ProcessGroup()) as processes:
        sources = Sources([folder / "returnn", folder / "mlib"], None, None)
        resolver = sources.resolver(ENVIRONMENT, Trees(folder / "trees"), processes, print)
        good, bad = resolver.resolve("c2"), resolver.resolve("main")
        history, start, end, _ = resolver.span(good, bad)
        steps = history.range([start], end)
        assert (history.revision(start).identity, history.revision(end).identity) == (good.identity, bad.identity)
        assert sorted((item.package.name, item.commit) for item in map(history.revision, steps)) == sorted(expected)
        for node, parents in steps.items():
            step = history.revision(node)
            other = 1 - step.moved
            assert step.parts[other] in [history.revision(parent).parts[other] for parent in parents]
