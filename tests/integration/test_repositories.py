"""Repositories as users have them: partial, bare, foreign, grafted, and with confusing names."""

import os

import pytest
from support import Library, Repo, tree_state

from shapeguard.core.errors import UnfinishedError, UsageError


def six_commits(library):
    shas = []
    for number in range(6):
        library.write({"mlib/k.py": str(number), "NOTES": str(number)})
        shas.append(library.commit(str(number)))
    library.git("config", "uploadpack.allowFilter", "true")
    library.git("config", "uploadpack.allowAnySHA1InWant", "true")
    return shas


def first_with_four(resolver):
    """Bisect by reading each revision's files."""
    history, good, bad, _ = resolver.span(resolver.resolve("HEAD~5"), resolver.resolve("HEAD"))

    def judge(node):
        return "bad" if int((resolver.folder(history.revision(node)) / "mlib/k.py").read_text()) >= 4 else "good"

    return history.revision(history.bisect([good], bad, judge)).subject


def git_settings(monkeypatch, tmp_path, text):
    (tmp_path / "gitconfig").write_text(text)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


@pytest.mark.parametrize("options", [["--filter=blob:none"], ["--filter=tree:0"], ["--bare"], ["--shared"]], ids=str)
def test_every_kind_of_clone_bisects_and_is_only_read(library, tmp_path, resolver_of, monkeypatch, options):
    six_commits(library)
    source = str(library.path) if options == ["--shared"] else library.path.as_uri()
    library.git("clone", "-q", *options, source, str(tmp_path / "clone"))
    git_settings(monkeypatch, tmp_path, "[safe]\nbareRepository = explicit\n")
    before = tree_state(tmp_path / "clone")
    assert first_with_four(resolver_of(tmp_path / "clone")) == "4"
    assert tree_state(tmp_path / "clone") == before


def test_a_sparse_linked_worktree_of_a_sha256_repository_bisects(tmp_path, resolver_of):
    library = Library.create(tmp_path / "repo", "--object-format=sha256")
    six_commits(library)
    library.git("worktree", "add", "-q", str(tmp_path / "linked"))
    Repo(tmp_path / "linked").git("sparse-checkout", "set", "elsewhere")
    assert first_with_four(resolver_of(tmp_path / "linked")) == "4"


def test_a_grafted_history_bisects(library, resolver_of):
    shas = six_commits(library)
    library.git("checkout", "-q", "--orphan", "new", shas[2])
    root = library.commit("2")
    library.git("cherry-pick", *shas[3:])
    library.git("replace", "--graft", root, shas[1])
    assert first_with_four(resolver_of(library.path)) == "4"


def test_a_file_that_git_cannot_read_is_not_left_out(library, resolver_of):
    six_commits(library)
    blob = library.sha("HEAD~1:mlib/k.py")
    (library.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    resolver = resolver_of(library.path)
    with pytest.raises(UnfinishedError, match=blob):
        resolver.folder(resolver.resolve("HEAD~1"))


def test_names_that_git_would_guess_at(library, tmp_path, resolver_of):
    shas = six_commits(library)
    library.git("tag", "v1", shas[1])
    library.git("branch", "v1", shas[3])
    resolver = resolver_of(library.path)
    with pytest.raises(UsageError, match=r"'v1' is ambiguous .* Write tags/v1~1 or heads/v1~1"):
        resolver.resolve("v1~1")
    assert resolver.resolve("heads/v1").commit == shas[3]
    library.git("branch", "master")
    library.git("clone", "-q", ".", str(tmp_path / "clone"))
    with pytest.raises(UsageError, match=r"no local branch master, only a remote one\. Write origin/master"):
        resolver_of(tmp_path / "clone").resolve("master")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [("owner", "dubious ownership"), ("config", "bad config line"), ("moved", "not a git repository: /gone")],
)
def test_a_refusal_of_git_is_shown_and_never_leads_to_the_installed_package(
    library, tmp_path, resolver_of, monkeypatch, damage, reason
):
    library.commit("first")
    git_settings(monkeypatch, tmp_path, "")
    if damage == "owner":
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    elif damage == "config":
        library.write({".git/config": "[["})
    else:
        os.rename(library.path / ".git", tmp_path / "git")
        library.write({".git": "gitdir: /gone"})
    with pytest.raises(UsageError, match=reason):
        resolver_of(library.path)
    monkeypatch.chdir(library.path / "mlib")
    for name in (None, "HEAD"):
        with pytest.raises(UsageError, match=reason):
            resolver_of().resolve(name)
