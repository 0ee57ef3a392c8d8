"""Narrows a line of commits before `git bisect` takes over: the likeliest culprits first, and several at a time.

A guess only picks the commits to try. Every verdict comes from a snapshot, as in any other step of the search.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from shapeguard.core.case import Case
from shapeguard.core.change import Change
from shapeguard.core.comparison import Verdict
from shapeguard.examine.edits import edits_in
from shapeguard.revisions.history import History, Node
from shapeguard.revisions.repository import Repository
from shapeguard.runner.runner import Runner

_MOST_AT_ONCE = 7


def narrow(
    line: Sequence[Node],
    suspects: Collection[Node],
    judge: Callable[[Node], Verdict],
    prepare: Callable[[list[Node]], None],
    width: int,
) -> tuple[Node, Node]:
    """Return a closer pair of a good and a bad node than the ends of `line`. `prepare` builds `width` at a time."""
    good, bad = 0, len(line) - 1
    while bad - good > 1:
        pool = [index for index in range(good + 1, bad) if line[index] in suspects]
        # A suspect is the culprit if its parent is good.
        parents = [index - 1 for index in (bad, *pool) if line[index] in suspects and index - 1 > good]
        if len(pool) < width and parents:
            picks = sorted({*pool, *parents[::-1][: width - len(pool)]})
        elif pool or width > 1:
            pool = pool or list(range(good + 1, bad))
            picks = sorted({pool[len(pool) * step // (width + 1)] for step in range(1, width + 1)})
        else:
            break
        prepare([line[index] for index in picks])
        for index in picks:
            verdict = judge(line[index])
            if verdict == "skip":
                return line[good], line[bad]
            if verdict == "bad":
                bad = index
                break
            good = index
    return line[good], line[bad]


@dataclass(frozen=True)
class Guide:
    runner: Runner
    repository: Repository | None
    history: History

    def __call__(
        self, case: Case, change: Change, line: Sequence[Node], judge: Callable[[Node], Verdict]
    ) -> tuple[Node, Node]:
        def prepare(nodes: list[Node]) -> None:
            self.runner.build([(self.history.revision(node), [case]) for node in nodes], reusing=True)

        return narrow(line, self._suspects(change, line), judge, prepare, min(self.runner.jobs, _MOST_AT_ONCE))

    def _suspects(self, change: Change, line: Sequence[Node]) -> set[Node]:
        """Return the commits that edit the code of the class in which the change arises."""
        first, last = (self.history.revision(node) for node in (line[0], line[-1]))
        repository = self.repository
        if not (repository and change.place and first.commit and last.kind == "commit") or change.caused_by:
            return set()
        stem = change.place.module.replace(".", "/")
        found = (repository.versions(first.commit, last.spec, path) for path in (f"{stem}.py", f"{stem}/__init__.py"))
        versions = next(filter(None, found), {}) if stem.partition("/")[0] == repository.package else {}
        return _editing(repository, versions, change.place.name.partition(".")[0])


def _editing(repository: Repository, versions: Mapping[str, str], name: str) -> set[str]:
    """Find the commits among a file's `versions` that edit the class `name`. A stretch whose ends agree is skipped."""
    commits, blobs = list(versions), list(versions.values())
    texts: dict[int, bytes] = {}
    found = set()
    stretches = [(0, len(commits) - 1)] if len(commits) > 1 else []
    while stretches:
        fresh = sorted({end for stretch in stretches for end in stretch} - texts.keys())
        for index, source in zip(fresh, repository.objects.blobs([blobs[index] for index in fresh]), strict=True):
            texts[index] = _class_source(source, name)
        differing = [(a, b) for a, b in stretches if texts[a] != texts[b]]
        found |= {commits[b] for a, b in differing if b - a == 1 and edits_in("", texts[a], texts[b])}
        stretches = [half for a, b in differing if b - a > 1 for half in ((a, (a + b) // 2), ((a + b) // 2, b))]
    return found


def _class_source(source: bytes, name: str) -> bytes:
    start = re.search(rb"\nclass %b\b" % re.escape(name).encode(), source)
    end = start and re.compile(rb"\n(?:class |def |@)|\Z").search(source, start.end())
    return source[start.start() : end.start()] if start and end else b""
