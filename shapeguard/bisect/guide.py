"""Narrows a line of commits before `git bisect` takes over: the likeliest culprits first, and several at a time.

A guess only picks the commits to try. Every verdict comes from a snapshot, as in any other step of the search.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from shapeguard.compare import Change
from shapeguard.core.case import Case
from shapeguard.revisions import History, Node, Sources, Verdict
from shapeguard.runner import Runner, outline


def narrow(
    line: Sequence[Node],
    suspects: Collection[Node],
    judge: Callable[[Node], Verdict],
    prepare: Callable[[list[Node]], None],
    width: int,
) -> tuple[Node, Node]:
    """`line` runs from a good node to a bad one, and so does the result. `prepare` builds nodes side by side."""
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
    sources: Sources
    history: History
    width: int

    def __call__(
        self, case: Case, change: Change, line: Sequence[Node], judge: Callable[[Node], Verdict]
    ) -> tuple[Node, Node]:
        def prepare(nodes: list[Node]) -> None:
            self.runner.build_all([(self.history.revision(node), [case]) for node in nodes], reusing=True)

        return narrow(line, self._suspects(case, change, line), judge, prepare, self.width)

    def _suspects(self, case: Case, change: Change, line: Sequence[Node]) -> set[Node]:
        """The commits that edit what the case executes of the class in which the change arises."""
        footprint = self.runner.reuse.latest(case) if self.runner.reuse else None
        first, last = (self.history.revision(node) for node in (line[0], line[-1]))
        if not footprint or not change.layer_class or change.caused_by or not first.commit or last.kind != "commit":
            return set()
        name = re.escape(change.layer_class).encode()
        sign = re.compile(rb"^class %b\b|^\s+layer_class = [\"']%b[\"']" % (name, name), re.MULTILINE)
        folder = self.sources.folder(last)
        for path, executed in footprint.items():
            if executed and (folder / path).is_file() and sign.search((folder / path).read_bytes()):
                return _editing(self.sources, self.sources.versions(first, last, path), sign, executed)
        return set()


def _editing(
    sources: Sources, versions: Mapping[str, str], sign: re.Pattern[bytes], executed: Collection[str]
) -> set[str]:
    """`versions` has a file's blob at each commit that edits it. A stretch whose ends agree is not looked into."""
    commits, blobs = list(versions), list(versions.values())
    texts: dict[int, bytes] = {}
    found = set()
    stretches = [(0, len(commits) - 1)] * (len(commits) > 1)
    while stretches:
        fresh = sorted({end for stretch in stretches for end in stretch} - texts.keys())
        for index, source in zip(fresh, sources.blobs([blobs[index] for index in fresh]), strict=True):
            texts[index] = _definition(source, sign)
        differing = [(a, b) for a, b in stretches if outline.may_matter(texts[a], texts[b], executed)]
        found |= {commits[b] for a, b in differing if b - a == 1}
        stretches = [half for a, b in differing if b - a > 1 for half in ((a, (a + b) // 2), ((a + b) // 2, b))]
    return found


def _definition(source: bytes, sign: re.Pattern[bytes]) -> bytes:
    match = sign.search(source)
    if not match:
        return b""
    end = re.compile(rb"^(class |def |@)|\Z", re.MULTILINE).search(source, match.end())
    return source[source.rfind(b"\nclass ", 0, match.end()) + 1 : end.start() if end else None]
