"""Takes a snapshot over from another revision, if the edits between the two cannot matter to its build."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from shapeguard.core.case import Case
from shapeguard.core.errors import UntestableError
from shapeguard.core.revision import Package, Revision
from shapeguard.probe.protocol.messages import Build
from shapeguard.revisions.contents import Contents
from shapeguard.revisions.trees import Trees
from shapeguard.runner.reuse.revision_edit import RevisionEdit

_BUILDS_TRIED = 2
_EARLIER_COPIES_TRIED = 3
# A release has other dependencies and other metadata than the next.
_SOURCE_KINDS = "commit", "worktree", "installed"


class Reuse:
    """Lasts for one command."""

    def __init__(self, trees: Trees, cached: Callable[[Revision, Case], Build | None]) -> None:
        self._trees, self._cached = trees, cached
        self._builds: dict[Case, dict[Hashable, tuple[Revision, Build]]] = defaultdict(dict)
        self._edit = functools.lru_cache(maxsize=256)(self._new_edit)
        self._contents = functools.lru_cache(maxsize=16)(self._new_contents)
        self._earlier = functools.cache(lambda revision: list(self._earlier_states(revision)))

    def add(self, revision: Revision, case: Case, build: Build) -> None:
        """Remember a build that was made at this very revision."""
        self._builds[case].pop(revision.identity, None)
        self._builds[case][revision.identity] = revision, build

    def find(self, revision: Revision, case: Case) -> Build | None:
        """Return a build that holds for this revision too.

        It tries the latest of this command, since a search closes in on them. Without any, and for a working tree, it
        also tries those that earlier commands have made.
        """
        latest = list(itertools.islice(reversed(self._builds[case].values()), _BUILDS_TRIED))
        states = () if latest and revision.kind == "commit" else self._earlier(revision)
        earlier = ((other, self._cached(other, case)) for other in states if other.identity not in self._builds[case])
        for other, build in itertools.chain(latest, earlier):
            if build and (edit := self.edit(other, revision)) and not edit.matters_to(build.coverage, build.footprint):
                return replace(build, coverage=dict(edit.moved(build.coverage)))
        return None

    def edit(self, old: Revision, new: Revision) -> RevisionEdit | None:
        """Return the edits between two revisions, or None if they differ in more than the source of their packages."""
        if not (_is_source(old) and _is_source(new)):
            return None
        if (old.environment, old.fixed, old.pins) != (new.environment, new.fixed, new.pins):
            return None
        return self._edit(old.tested, new.tested, old.environment.python)

    def _new_edit(self, olds: tuple[Package, ...], news: tuple[Package, ...], python: str) -> RevisionEdit | None:
        if [item._replace(content=None) for item in olds] != [item._replace(content=None) for item in news]:
            return None
        old, new = self._contents(olds), self._contents(news)
        major, minor = map(int, python.split(".")[:2])
        return RevisionEdit(old, new, (major, minor)) if old and new else None

    def _new_contents(self, packages: tuple[Package, ...]) -> Contents | None:
        """Return the contents of several packages as one, or None if they are not there or overlap."""
        try:
            parts = [self._trees.contents(package) for package in packages]
        except UntestableError:
            return None
        if len(parts) == 1:
            return parts[0]
        owners = {path: part for part in parts for path in part.ids}
        shared = ((part, path) for part in parts for path in part.ids if owners[path] is not part)
        if any(part.is_module(path) or part.ids[path] != owners[path].ids[path] for part, path in shared):
            return None
        return Contents({path: part.ids[path] for path, part in owners.items()}, lambda path: owners[path].read(path))

    def _earlier_states(self, revision: Revision) -> Iterator[Revision]:
        """Yield the revision with other copies of its package in the place of its own."""
        if _is_source(revision) and not revision.parts:
            for package in self._trees.used_lately(revision.package, _EARLIER_COPIES_TRIED):
                yield replace(revision, packages=(*revision.fixed, package))


def _is_source(revision: Revision) -> bool:
    parts = revision.each_part
    return not revision.is_environment and all(part.kind in _SOURCE_KINDS and part.package.content for part in parts)
