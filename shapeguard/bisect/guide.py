"""Narrows a line of commits before `git bisect` takes over: the likeliest culprits first, and several at a time.

A guess only picks the commits to try. Every verdict comes from a snapshot, as in any other step of the search.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from shapeguard.core.case import Case
from shapeguard.core.change import Change
from shapeguard.core.comparison import Verdict
from shapeguard.revisions.history import History, Node
from shapeguard.revisions.repository import Repository
from shapeguard.runner import outline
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

        return narrow(line, self._suspects(case, change, line), judge, prepare, min(self.runner.jobs, _MOST_AT_ONCE))

    def _suspects(self, case: Case, change: Change, line: Sequence[Node]) -> set[Node]:
        """Return the commits that edit what the case executes of the class in which the change arises."""
        footprint = self.runner.reuse.latest_footprint(case) if self.runner.reuse else None
        first, last = (self.history.revision(node) for node in (line[0], line[-1]))
        repository = self.repository
        is_between_commits = first.commit and last.kind == "commit"
        if not (repository and footprint and change.place and is_between_commits) or change.caused_by:
            return set()
        stem = change.place.module.replace(".", "/")
        for path in footprint.keys() & {f"{stem}.py", f"{stem}/__init__.py"}:
            versions = repository.versions(str(first.commit), last.spec, path)
            return _editing(repository, versions, change.place.name.partition(".")[0], footprint[path])
        return set()


def _editing(repository: Repository, versions: Mapping[str, str], name: str, executed: Collection[str]) -> set[str]:
    """Find the commits among a file's `versions` that edit the class `name`. A stretch whose ends agree is skipped."""
    commits, blobs = list(versions), list(versions.values())
    texts: dict[int, bytes] = {}
    found = set()
    stretches = [(0, len(commits) - 1)] if len(commits) > 1 else []
    while stretches:
        fresh = sorted({end for stretch in stretches for end in stretch} - texts.keys())
        for index, source in zip(fresh, repository.objects.blobs([blobs[index] for index in fresh]), strict=True):
            texts[index] = _class_source(source, name)
        differing = [(a, b) for a, b in stretches if outline.may_matter(texts[a], texts[b], executed)]
        found |= {commits[b] for a, b in differing if b - a == 1}
        stretches = [half for a, b in differing if b - a > 1 for half in ((a, (a + b) // 2), ((a + b) // 2, b))]
    return found


def _class_source(source: bytes, name: str) -> bytes:
    pattern = rb"^class %b\b.*?(?=^(?:class |def |@)|\Z)" % re.escape(name).encode()
    match = re.search(pattern, source, re.MULTILINE | re.DOTALL)
    return match[0] if match else b""
