"""Reads the objects of one git repository, and has git check some of them out into a folder of ours."""

import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from shapeguard.revisions.git import Git, GitError
from shapeguard.revisions.object_reader import ObjectReader
from shapeguard.system.files import cache_folder, publish

FOLDER, LINK, SUBMODULE = "040000", "120000", "160000"
_CHECKOUT_SETTINGS = ("core.autocrlf", "core.eol", "core.symlinks", "filter.")


class Entry(NamedTuple):
    """One line of a tree."""

    mode: str
    oid: str


class Objects:
    def __init__(self, git: Git) -> None:
        """`git` finds the repository by itself, or through its variables."""
        self.common_folder = git.path("--git-common-dir")
        self.settings = git.settings()
        self._is_partial = any(key.endswith((".promisor", ".partialclone")) for key in self.settings)
        self.git = git
        if self._is_partial:
            # git fetches what a partial clone lacks. That goes into our cache, as the user's repository is only read.
            name = "objects-" + hashlib.sha256(bytes(self.common_folder)).hexdigest()[:16]
            self.git = self._writing_to(cache_folder() / "clones" / name)
        self._reader = ObjectReader(self.git)
        self.read = functools.lru_cache(maxsize=64)(self._read)
        self.entries = functools.cache(self._entries)
        self.below = functools.lru_cache(maxsize=256)(self._below)
        self.links_and_submodules = functools.cache(self._links_and_submodules)
        self.text = functools.cache(self._text)
        self.submodule_names = functools.cache(self._submodule_names)
        self.has_commit = functools.cache(self._has_commit)
        self.other = functools.cache(self._other)

    @functools.cached_property
    def own_folder(self) -> Path:
        """The git folder of this working tree. It holds the repositories of the submodules."""
        return self.git.path("--git-dir")

    @functools.cached_property
    def checkout_settings(self) -> tuple[object, ...]:
        """All that decides how git writes a file, besides the commit."""
        shared = (
            self.settings.get("core.attributesfile") or platformdirs.unix.Unix("git").user_config_dir + "/attributes"
        )
        files = self.common_folder / "info/attributes", Path(shared).expanduser()
        chosen = (item for item in sorted(self.settings.items()) if item[0].startswith(_CHECKOUT_SETTINGS))
        return *chosen, *(path.read_bytes() for path in files if os.path.isfile(path))

    def blobs(self, names: Sequence[str]) -> list[bytes]:
        """Return the content of each blob. One that does not exist is empty."""
        return [self._reader.read(name) or b"" for name in names]

    def check_out(self, entries: Mapping[str, Entry], target: Path) -> None:
        """Write the entries as a checkout does, with the attributes that are among them."""
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
            git = self.git if self._is_partial else self._writing_to(Path(scratch, "objects"))
            git = git.with_variables(GIT_DIR=self.own_folder, GIT_WORK_TREE=target, GIT_INDEX_FILE=f"{scratch}/index")
            git = Git(target, self._filters_required(), git.variables)
            lines = "".join(f"{mode} {oid}\t{path}\0" for path, (mode, oid) in entries.items())
            git("update-index", "-z", "--index-info", stdin=os.fsencode(lines))
            # Unlike checkout-index, read-tree fetches all that a partial clone lacks in one request.
            git("read-tree", "--reset", "-u", git("write-tree", "--missing-ok"))

    def _filters_required(self) -> tuple[str, ...]:
        """Return git's options with which a filter that fails is an error. Otherwise the file stays unfiltered."""
        filters = (key for key in self.settings if key.startswith("filter.") and key.endswith((".smudge", ".process")))
        active = {key.rpartition(".")[0] for key in filters if self.settings[key]}
        return tuple(word for name in active for word in ("-c", f"{name}.required=true"))

    def _writing_to(self, folder: Path) -> Git:
        publish(folder / "info/alternates", bytes(self.common_folder / "objects") + b"\n", durable=False)
        return self.git.with_variables(GIT_OBJECT_DIRECTORY=folder)

    def _entries(self, tree: str) -> dict[str, Entry]:
        """Return what lies directly in a tree, or in that of a commit."""
        # Each entry is its mode and its name, and then the bytes of its object's name.
        found = re.findall(rb"(\d+) ([^\0]+)\0(.{%d})" % (len(tree) // 2), self._read(tree + "^{tree}"), re.DOTALL)
        return {os.fsdecode(name): Entry(mode.decode().zfill(6), oid.hex()) for mode, name, oid in found}

    def _below(self, tree: str) -> dict[str, Entry]:
        """Return the files, links and submodules of a tree at any depth."""
        found: dict[str, Entry] = {}
        for name, entry in self.entries(tree).items():
            if entry.mode == FOLDER:
                found |= {f"{name}/{path}": inner for path, inner in self.below(entry.oid).items()}
            else:
                found[name] = entry
        return found

    def _links_and_submodules(self, tree: str) -> dict[str, Entry]:
        return {path: entry for path, entry in self.below(tree).items() if entry.mode in (LINK, SUBMODULE)}

    def _text(self, blob: str) -> str:
        return os.fsdecode(self._read(blob))

    def _read(self, name: str) -> bytes:
        if (content := self._reader.read(name)) is None:
            raise GitError("cat-file", 1, f"the repository lacks the object {name}")
        return content

    def _submodule_names(self, gitmodules: str) -> dict[str, str]:
        """Return each submodule's name by its path, given the blob of `.gitmodules`."""
        try:
            items = self.git.records("config", "-z", "--blob", gitmodules, "--get-regexp", r"^submodule\..*\.path$")
        except GitError:
            return {}
        pairs = (item.partition("\n")[::2] for item in items)
        return {path: key.removeprefix("submodule.").removesuffix(".path") for key, path in pairs}

    def _has_commit(self, sha: str) -> bool:
        return self.git.maybe("cat-file", "-e", sha + "^{commit}") is not None

    def _other(self, git_folder: Path) -> "Objects | None":
        """Return the objects of a submodule's git folder, if it is one."""
        if not git_folder.exists():
            return None
        # Its own working tree need not exist at the commit that is checked out.
        git = Git(git_folder.parent).with_variables(GIT_DIR=git_folder, GIT_WORK_TREE=git_folder.parent)
        return Objects(git) if git.maybe("rev-parse", "--git-dir") is not None else None
