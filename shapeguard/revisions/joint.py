"""Resolves the revisions of several clones whose packages move together, and merges their histories by time."""

import contextlib
import heapq
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Package, Revision
from shapeguard.revisions.history import History, Node
from shapeguard.revisions.kinds.environment import PREFIXES
from shapeguard.revisions.resolver import Resolver, Span


class JointResolver:
    """Has the methods of `Resolver`. A revision is named for all clones at once, or as `PACKAGE@REV,PACKAGE@REV`."""

    def __init__(self, resolvers: Sequence[Resolver], fixed: tuple[Package, ...]) -> None:
        self._resolvers, self._fixed = {item.workspace.package: item for item in resolvers}, fixed
        self.workspaces = {name: item.workspace for name, item in self._resolvers.items()}

    def resolve(self, name: str | None) -> Revision:
        if name and name.startswith(PREFIXES):
            raise UsageError(f"{name} is an environment, which goes with one --repo at most. Install the others in it.")
        pairs = [item.partition("@")[::2] for item in (name or "").split(",")]
        if is_for_each := all(package in self._resolvers and rev for package, rev in pairs):
            names = dict(pairs)
        elif name and re.fullmatch(r"pypi:.*|[0-9a-f]{7,}([~^].*)?", name):
            example = ",".join(f"{package}@REV" for package in self._resolvers)
            raise UsageError(f"{name} is a revision of one package. With several --repo give a date, or {example}.")
        else:
            names = dict.fromkeys(self._resolvers, name) if name else {}
        parts = tuple(item.resolve(names.get(package)) for package, item in self._resolvers.items())
        label = ", ".join(map(_label, parts))
        return self._joined(parts, f"{name} ({label})" if name and not is_for_each and name not in label else label)

    def find(self, commit: str) -> Revision | None:
        with contextlib.suppress(UsageError):
            return self.resolve(commit)
        return None

    def folder(self, revision: Revision) -> Path:
        return self._resolvers[revision.package.name].folder(revision.moved_part)

    def stated_commit(self, revision: Revision) -> str:
        commits = (self._resolvers[part.package.name].stated_commit(part) or part.spec for part in revision.parts)
        return _spec(revision.parts, commits)

    def commit_of(self, revision: Revision) -> str | None:
        return self._resolvers[revision.package.name].commit_of(revision.moved_part)

    def span(self, good: Revision, bad: Revision, *, first_parent: bool = False) -> Span:
        spans = []
        for (package, resolver), start, end in zip(self._resolvers.items(), good.parts, bad.parts, strict=True):
            span = resolver.span(start, end)
            if start == end:
                span = span._replace(bad=span.good)
            elif span.history.merge_bases(span.good, span.bad) != [span.good]:
                reason = f"{start.label} of {package} is no ancestor of {end.label}"
                raise UsageError(f"the clones cannot be searched together, as {reason}. Give two dates.")
            spans.append(span)
        merged = _MergedHistory(spans, first_parent)

        def revision(index: int) -> Revision:
            nodes, moved = merged.steps[index]
            parts = tuple(span.history.revision(node) for span, node in zip(spans, nodes, strict=True))
            part, joined = parts[moved], self._joined(parts, _label(parts[moved]))
            return replace(
                part, spec=joined.spec, label=joined.label, packages=joined.packages, parts=parts, moved=moved
            )

        scratch = next(iter(self.workspaces.values())).processes.scratch
        history = History(scratch, None, self.resolve)
        nodes = history.graph(merged.parents, revision)
        return Span(history, nodes[merged.start], nodes[-1])

    def _joined(self, parts: tuple[Revision, ...], label: str) -> Revision:
        packages = *self._fixed, *(part.package for part in parts)
        spec = _spec(parts, (part.spec for part in parts))
        return Revision("joint", spec, label, parts[0].environment, packages, parts=parts)


class _MergedHistory:
    """The history that the clones would have as one repository. Each step moves one of them by one commit.

    Their first-parent lines are interleaved by the time of the commits. A branch leaves this line where it left its
    own, and the other clones stand still on it. So a search can enter the branch of a merge.
    """

    def __init__(self, spans: Sequence[Span], first_parent: bool) -> None:
        self.steps: list[tuple[tuple[Node, ...], int]] = []
        """The node of each clone, and which clone has moved."""
        self.parents: list[list[int]] = []
        self._step_to: dict[tuple[int, Node], int] = {}
        ranges = [{} if first_parent else span.history.range([span.good], span.bad) for span in spans]
        goods = tuple(span.good for span in spans)
        # A branch may have left its line before the start.
        for clone, inside in enumerate(ranges):
            for fork in sorted({parent for parents in inside.values() for parent in parents} - {*inside, goods[clone]}):
                self._add(goods, clone, fork, self._last)
        self.start = self._add(goods, 0, goods[0], self._last)
        self._step_to.update(dict.fromkeys(enumerate(goods), self.start))
        for _, clone, node in heapq.merge(*(_timed_line(clone, span) for clone, span in enumerate(spans))):
            (before,), inside = self._last, ranges[clone]
            nodes = self.steps[before][0]
            branches = [parent for parent in inside.get(node, ()) if parent != nodes[clone]]
            self._add_branches(clone, branches, inside)
            self._add(nodes, clone, node, [before, *(self._step_to[clone, item] for item in branches)])

    @property
    def _last(self) -> list[int]:
        return [len(self.steps) - 1] if self.steps else []

    def _add_branches(self, clone: int, heads: list[Node], inside: dict[Node, list[Node]]) -> None:
        pending = list(heads)
        while pending:
            node = pending.pop()
            if (clone, node) in self._step_to:
                continue
            if missing := [parent for parent in inside[node] if (clone, parent) not in self._step_to]:
                pending += [node, *missing]
            else:
                parents = [self._step_to[clone, parent] for parent in inside[node]]
                self._add(self.steps[max(parents)][0], clone, node, parents)

    def _add(self, nodes: tuple[Node, ...], clone: int, node: Node, parents: list[int]) -> int:
        self.steps.append(((*nodes[:clone], node, *nodes[clone + 1 :]), clone))
        self.parents.append(list(dict.fromkeys(parents)))
        self._step_to[clone, node] = len(self.steps) - 1
        return len(self.steps) - 1


def _timed_line(clone: int, span: Span) -> list[tuple[float, int, Node]]:
    line = span.history.path(span.good, span.bad)
    return [(time, clone, node) for time, node in zip(span.history.times(line), line, strict=True)][1:]


def _label(part: Revision) -> str:
    return f"{part.package.name}@{part.label if part.kind == 'commit' else part.spec}"


def _spec(parts: Iterable[Revision], names: Iterable[str]) -> str:
    return ",".join(f"{part.package.name}@{name}" for part, name in zip(parts, names, strict=True))
