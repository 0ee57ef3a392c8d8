"""A revision's files, against those that git itself checks out."""

import os
import posixpath
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import Library, Repo, tree_state

from shapeguard.core.errors import UnfinishedError, UsageError

FILE_PROTOCOL = ("-c", "protocol.file.allow=always")
TEXT = "one\ntwo $Id$ $Format:%H$\n"
PLACES = ["a.py", "sub/b.py", "data.txt", 'café "x".py', "../shared/k.py", "../shared/deep/d.txt", "../top.txt"]
LINKS = ["link.py", "sub/link", "../shared/link", "../shared/deep/link"]
TARGETS = [
    *PLACES,
    *LINKS,
    ".",
    "..",
    "sub",
    "../shared",
    "../shared/deep/../k.py",
    "nowhere",
    "vendor/k.py",
    "../extern",
]
RULES = ["export-ignore", "export-subst", "text eol=crlf", "ident", "-text", "filter=upper", "working-tree-encoding=L1"]

# The paths are relative to the package, wherever it is at the time.
edits = st.one_of(
    st.tuples(st.just("file"), st.sampled_from(PLACES), st.booleans()),
    st.tuples(st.just("link"), st.sampled_from(LINKS), st.sampled_from(TARGETS)),
    st.tuples(st.just("link"), st.sampled_from(LINKS[:2]), st.sampled_from(TARGETS)),
    st.tuples(st.just("attributes"), st.sampled_from([".", "..", "sub", "../shared"]), st.sampled_from(RULES)),
    st.tuples(st.just("submodule"), st.sampled_from(["vendor", "../extern"]), st.sampled_from(["main", "main~1"])),
    st.tuples(st.just("move"), st.sampled_from(["nothing", "data", "link"]), st.none()),
)


@pytest.fixture(scope="module")
def dependency(tmp_path_factory):
    """A repository with two commits, a link, attributes and a submodule of its own."""
    inner, outer = (Library.create(tmp_path_factory.mktemp("dependency") / "repo") for _ in range(2))
    inner.commit("inner")
    outer.git(*FILE_PROTOCOL, "submodule", "add", "-q", str(inner.path), "inner")
    (outer.path / "alias.py").symlink_to("k.py")
    for number in (1, 2):
        outer.write({"k.py": f"K = {number}\n", ".gitattributes": "k.py text eol=crlf\n"})
        outer.commit(str(number))
    return outer


def apply(repo, package, edit, dependency):
    """Make an edit, and return where the package then is."""
    kind, name, detail = edit
    path = repo.path / posixpath.normpath(f"{package}/{name}")
    if kind == "move":
        moved = "src/mlib" if package == "mlib" else "mlib"
        (repo.path / moved).unlink() if (repo.path / moved).is_symlink() else shutil.rmtree(repo.path / moved, True)
        (repo.path / "src").mkdir(exist_ok=True)
        repo.git("add", "-A")
        repo.git("mv", package, moved)
        if name == "link":
            (repo.path / package).symlink_to(os.path.relpath(repo.path / moved, (repo.path / package).parent))
        elif name == "data":
            repo.write({f"{package}/left/over.py": "", f"{package}/README": ""})
        return moved
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "file":
        path.write_text(TEXT + name.encode("ascii", "ignore").decode())
        path.chmod(0o755 if detail else 0o644)
    elif kind == "link":
        path.unlink(missing_ok=True)
        path.symlink_to(os.path.relpath(repo.path / package, path.parent) + "/" + detail)
    elif kind == "attributes":
        repo.write({path / ".gitattributes": f"*.py {detail}\n*.txt {detail}\n"})
    else:
        if not path.exists():
            place, unique = str(path.relative_to(repo.path)), str(len(list(repo.path.glob(".git/modules/*"))))
            repo.git(*FILE_PROTOCOL, "submodule", "add", "-q", "--name", unique, str(dependency.path), place)
            Repo(path).git(*FILE_PROTOCOL, "submodule", "update", "-q", "--init")
        Repo(path).git("checkout", "-q", "origin/" + detail)
    return package


def seen_from(path, above=()):
    """All that a program can find out about a path, and about what lies in it or behind it."""
    real = os.path.realpath(path)
    if not os.path.exists(path) or real in above:
        content = None
    elif path.is_file():
        content = path.read_bytes(), bool(path.stat().st_mode & 0o100)
    else:
        content = {item.name: seen_from(item, (*above, real)) for item in path.iterdir() if item.name != ".git"}
    return path.is_symlink(), content


@settings(max_examples=25)
@given(st.lists(st.lists(edits, min_size=2, max_size=6), min_size=1, max_size=3))
@example([[("submodule", "vendor", "main~1")], [("submodule", "vendor", "main"), ("move", "data", None)]])
@example([[("submodule", "../extern", "main"), ("link", "link.py", "../extern")], [("move", "link", None)]])
@example([[("file", "../shared/k.py", True), ("link", "link.py", "../shared/k.py"), ("attributes", "..", RULES[5])]])
def test_our_tree_of_each_commit_equals_the_checkout_of_git(tmp_path, resolver_of, dependency, commits):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    repo, package, places = Library.create(folder / "repo"), "mlib", {}
    filters = {"filter.upper.smudge": "tr a-z A-Z", "filter.upper.clean": "tr A-Z a-z"}
    for key, command in filters.items():
        repo.git("config", key, command)
    for commit in commits:
        for edit in commit:
            package = apply(repo, package, edit, dependency)
        places[repo.commit("edits")] = "mlib" if (repo.path / "mlib/__init__.py").exists() else package
    resolver, contents, before = resolver_of(repo.path), {}, tree_state(repo.path / ".git")
    for sha, place in places.items():
        options = (f"--config={key}={command}" for key, command in filters.items())
        repo.git("clone", "-q", "--no-checkout", *options, ".", str(folder / sha))
        clone = Repo(folder / sha)
        clone.git("checkout", "-q", sha)
        clone.git(*FILE_PROTOCOL, "submodule", "update", "-q", "--init", "--recursive")
        expected, revision = seen_from(clone.path / place), resolver.resolve(sha)
        assert seen_from(resolver.folder(revision) / "mlib") == expected
        # Commits that count as one revision must have the same files.
        assert contents.setdefault(revision.identity, expected) == expected
        of_clone = resolver_of(clone.path)
        assert seen_from(of_clone.folder(of_clone.resolve("worktree")) / "mlib") == expected
    assert tree_state(repo.path / ".git") == before


def files_at(resolver, name):
    return resolver.folder(resolver.resolve(name)) / "mlib"


def test_a_link_into_the_checkout_leads_to_the_revisions_file_and_one_out_of_it_stays(library, work, resolver_of):
    library.write({"k.py": "old", "../outside.py": "outside"})
    links = {"absolute": library.path / "k.py", "around": "../../repo/k.py", "out": "../../outside.py"}
    for name, target in links.items():
        (library.path / "mlib" / name).symlink_to(target)
    library.commit("links")
    library.write({"k.py": "new"})
    resolver = resolver_of(library.path)
    for name, text in (("HEAD", "old"), ("worktree", "new")):
        assert [(files_at(resolver, name) / link).read_text() for link in links] == [text, text, "outside"]


def test_a_leftover_folder_is_not_the_package(library, resolver_of):
    library.write({"src/mlib/__init__.py": "moved"})
    library.commit("both")
    library.git("rm", "-qr", "mlib")
    library.commit("moved")
    library.write({"mlib/__init__.py": "left behind"})
    resolver = resolver_of(library.path)
    assert (files_at(resolver, "worktree") / "__init__.py").read_text() == "moved"
    with pytest.raises(UsageError, match="both mlib/ and src/mlib/ could be the package"):
        resolver.resolve("HEAD~1")
    library.git("mv", "src", "python")
    with pytest.raises(UsageError, match="is a leftover: git has the package in python/mlib/"):
        resolver_of(library.path).resolve("worktree")
    shutil.rmtree(library.path / "mlib")
    (library.path / "mlib").symlink_to("python/mlib")
    assert (files_at(resolver_of(library.path), "worktree") / "__init__.py").read_text() == "moved"


def test_beside_the_package_the_working_tree_has_new_files_and_no_ignored_ones(library, resolver_of):
    library.write({"work/tracked": "", ".gitignore": "*.pt\n"})
    library.commit("first")
    library.write({"work/new": "", "work/epoch.pt": "", "new.json": "", "ignored.pt": ""})
    resolver = resolver_of(library.path)
    assert resolver.workspace.include(resolver.resolve("worktree"), {"work", "new.json", "ignored.pt"})
    top = resolver.folder(resolver.resolve("worktree"))
    assert set(tree_state(top)) == {"mlib", "mlib/__init__.py", "new.json", "work", "work/new", "work/tracked"}


def test_a_filter_that_fails_gives_no_tree(library, resolver_of):
    library.write({".gitattributes": "*.py filter=absent\n"})
    library.commit("first")
    library.git("config", "filter.absent.smudge", "exit 1")
    with pytest.raises(UnfinishedError, match="filter"):
        files_at(resolver_of(library.path), "HEAD")
