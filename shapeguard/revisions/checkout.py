"""A commit as a checkout of it would be, with its submodules, read from git's objects."""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from shapeguard.core.revision import AbsentSubmodule
from shapeguard.revisions import contents
from shapeguard.revisions.contents import Contents
from shapeguard.revisions.layout import FileKind, Layout, ancestors
from shapeguard.revisions.objects import FOLDER, LINK, SUBMODULE, Entry, Objects


class _Mount(NamedTuple):
    """A commit of the repository or of a submodule, at its path in the checkout."""

    objects: Objects
    commit: str
    path: str

    def inner(self, path: str) -> str:
        return path.removeprefix(self.path).lstrip("/")


class CommitFiles:
    """Implements `layout.Files`. A submodule that the clone does not have is an empty folder."""

    def __init__(self, objects: Objects, commit: str, top: Path) -> None:
        self.top = top
        self._root = _Mount(objects, commit, "")
        self._submodules: dict[str, _Mount | AbsentSubmodule] = {}

    def kind(self, path: str) -> FileKind | None:
        found = self._entry(path)
        kinds: dict[str, FileKind] = {FOLDER: "folder", SUBMODULE: "folder", LINK: "link"}
        return kinds.get(found[1].mode, "file") if found else None

    def is_tracked(self, path: str) -> bool:
        return self.kind(path) is not None

    def parts(self, path: str) -> list[str]:
        return [path] if self.kind(path) else []

    def blob(self, path: str) -> str | None:
        found = self._entry(path)
        return found[1].oid if found else None

    def link_target(self, link: str) -> str:
        found = self._entry(link)
        assert found
        return found[0].objects.text(found[1].oid)

    def links_below(self, folder: str) -> Iterator[str]:
        return (path for path, entry in self._links_and_submodules(folder) if entry.mode == LINK)

    def names(self, folder: str) -> list[str]:
        mount, tree = self._tree(folder) or (None, "")
        return list(mount.objects.entries(tree)) if mount else []

    def read(self, paths: Sequence[str]) -> list[bytes]:
        # A file of a submodule comes out empty.
        return self._root.objects.blobs([str(self.blob(path)) for path in paths])

    def has_python(self, folder: str) -> bool:
        return any(path.endswith(".py") for _, path, _ in self._all_below(folder))

    def absent_submodules(self) -> tuple[AbsentSubmodule, ...]:
        """Return those among the submodules that have been looked at so far."""
        return tuple(sorted(item for item in self._submodules.values() if isinstance(item, AbsentSubmodule)))

    def contents(self, layout: Layout) -> Contents | None:
        """Return what `write` would write, or None if git may convert more in the files than their line endings."""
        found = {path: (mount, entry) for top in self._paths(layout) for mount, path, entry in self._all_below(top)}

        def read(path: str) -> bytes:
            return found[path][0].objects.read(found[path][1].oid)

        attributes = [read(path) for path in found if path.endswith(".gitattributes")]
        for objects in {mount.objects for mount, _ in found.values()}:
            attributes += (item for item in objects.checkout_settings if isinstance(item, bytes))
        if any(re.search(rb"filter|ident|encoding", text) for text in attributes):
            return None
        ids = {path: entry.oid for path, (_, entry) in found.items()}
        folders = {*layout.passed, *(path for path, (_, entry) in found.items() if entry.mode == SUBMODULE)}
        folders |= {path.rpartition("/")[0] for path in found}
        ids |= {path: contents.FOLDER for folder in folders for path in (folder, *ancestors(folder)) if path}
        links = {path: self.link_target(path) for path, (_, entry) in found.items() if entry.mode == LINK}
        ids |= {path: contents.LINK + target for path, target in (*links.items(), *layout.relinked)}
        return Contents(ids, read)

    def digest(self, layout: Layout) -> str:
        """Return a digest of all that decides what `write` writes."""
        entries = [(path, found[1]) for path in self._paths(layout) if (found := self._entry(path))]
        mounts = (self._root, *(item for item in self._submodules.values() if isinstance(item, _Mount)))
        settings = sorted({ascii(mount.objects.checkout_settings) for mount in mounts})
        return hashlib.sha256(ascii((layout, entries, self.absent_submodules(), settings)).encode()).hexdigest()[:40]

    def write(self, layout: Layout, root: Path) -> None:
        entries: dict[_Mount, dict[str, Entry]] = defaultdict(dict)
        for wanted in self._paths(layout):
            for mount, path, entry in self._all_below(wanted):
                entries[mount][mount.inner(path)] = entry
        for mount in sorted(entries, key=lambda mount: mount.path):
            mount.objects.check_out(entries[mount], root / mount.path)
        layout.complete(root)

    def _paths(self, layout: Layout) -> list[str]:
        """Return the layout's paths, and the files whose attributes apply to them."""
        attributes = {posixpath.join(folder, ".gitattributes") for path in layout.paths for folder in ancestors(path)}
        return [*layout.paths, *sorted(path for path in attributes if self.kind(path) == "file")]

    def _entry(self, path: str) -> tuple[_Mount, Entry] | None:
        if not path:
            return self._root, Entry(FOLDER, self._root.commit)
        folder, name = posixpath.split(path)
        mount, tree = self._tree(folder) or (None, "")
        entry = mount.objects.entries(tree).get(name) if mount else None
        return (mount, entry) if mount and entry else None

    def _tree(self, folder: str) -> tuple[_Mount, str] | None:
        mount, entry = self._entry(folder) or (None, Entry("", ""))
        if mount and entry.mode == SUBMODULE:
            if folder not in self._submodules:
                self._submodules[folder] = self._submodule(mount, folder, entry.oid)
            inner = self._submodules[folder]
            return (inner, entry.oid) if isinstance(inner, _Mount) else None
        return (mount, entry.oid) if mount and entry.mode == FOLDER else None

    def _submodule(self, parent: _Mount, path: str, commit: str) -> _Mount | AbsentSubmodule:
        objects, places = parent.objects, [self.top / path / ".git"]
        homes = [
            home / "modules" for home in (objects.own_folder, objects.common_folder) if (home / "modules").exists()
        ]
        if homes and (gitmodules := objects.entries(parent.commit).get(".gitmodules")):
            name = objects.submodule_names(gitmodules.oid).get(parent.inner(path))
            places += [home / name for home in homes if name]
        clones = list(filter(None, map(objects.other, places)))
        clone = next((item for item in clones if item.has_commit(commit)), None)
        return _Mount(clone, commit, path) if clone else AbsentSubmodule(path, commit, is_cloned=bool(clones))

    def _links_and_submodules(self, folder: str) -> Iterator[tuple[str, Entry]]:
        mount, tree = self._tree(folder) or (None, "")
        for name, entry in mount.objects.links_and_submodules(tree).items() if mount else ():
            yield (path := posixpath.join(folder, name)), entry
            if entry.mode == SUBMODULE:
                yield from self._links_and_submodules(path)

    def _all_below(self, path: str) -> Iterator[tuple[_Mount, str, Entry]]:
        """Yield every file, link and submodule that is or lies in `path`."""
        found = self._entry(path)
        if found and found[1].mode != FOLDER:
            yield found[0], path, found[1]
        mount, tree = self._tree(path) or (None, "")
        for name, entry in mount.objects.below(tree).items() if mount else ():
            assert mount
            if entry.mode == SUBMODULE:
                yield from self._all_below(posixpath.join(path, name))
            else:
                yield mount, f"{path}/{name}" if path else name, entry
