"""A graph of revisions in a private clone, where `git bisect` can run without touching the user's repository."""

import functools
import math
import tempfile
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from shapeguard.core.comparison import Verdict
from shapeguard.core.revision import Revision
from shapeguard.revisions.git import Git, GitError
from shapeguard.revisions.objects import Objects
from shapeguard.revisions.repository import Repository
from shapeguard.system.files import publish

Node = str
"""The sha of a commit in the clone: a real one, or an empty one that stands in for a revision."""

_ONLY_SKIPPED_LEFT = 2


class History:
    def __init__(self, scratch: Path, repository: Repository | None, commit: Callable[[str], Revision]) -> None:
        """Borrow the repository's objects, if there is one. `commit` returns the revision of one of its shas."""
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._repository, self._commit = repository, commit
        self._stand_ins: dict[Node, Callable[[], Revision]] = {}
        self._count = 0
        objects = repository.objects if repository else None
        object_format = objects.settings.get("extensions.objectformat", "sha1") if objects else "sha1"
        self._git = Git(self._folder).with_variables(GIT_DIR=self._folder, GIT_DEFAULT_HASH=object_format)
        self._git("init", "--quiet", "--bare", "--template=")
        if objects:
            self._borrow(objects)

    def _borrow(self, objects: Objects) -> None:
        """See the same commits with the same parents as the user's git does."""
        (self._folder / "objects/info/alternates").write_bytes(bytes(objects.common_folder / "objects") + b"\n")
        for name in ("shallow", "info/grafts"):
            if (objects.common_folder / name).exists():
                publish(self._folder / name, (objects.common_folder / name).read_bytes(), durable=False)
        replacements = objects.git.raw("for-each-ref", "--format=create %(refname) %(objectname)", "refs/replace")
        if replacements and objects.settings.get("core.usereplacerefs") != "false":
            self._git("update-ref", "--stdin", stdin=replacements)

    def line(self, revisions: Sequence[Revision], parent: Node | None = None) -> list[Node]:
        """Add a line of empty commits that stand in for the revisions."""
        return self.graph(_in_line(len(revisions)), revisions.__getitem__, parent)

    def line_through(self, nodes: Sequence[Node]) -> list[Node]:
        """Add a line of empty commits that stand in for the nodes."""
        return self.graph(_in_line(len(nodes)), lambda index: self.revision(nodes[index]))

    def graph(
        self, parents: Sequence[Sequence[int]], revision: Callable[[int], Revision], start: Node | None = None
    ) -> list[Node]:
        """Add empty commits as `_empty_commits` does. `revision` gives the one for an index, once it is needed."""
        nodes = self._empty_commits(parents, start)
        self._stand_ins.update((node, functools.partial(revision, index)) for index, node in enumerate(nodes))
        return nodes

    def _empty_commits(self, parents: Sequence[Sequence[int]], start: Node | None = None) -> list[Node]:
        """Add commits whose parents are given as indices of earlier ones. The first has none, or else `start`."""
        ref, script = f"refs/heads/graph{self._count}", []
        for index, own in enumerate(parents):
            names = [f":{parent + 1}" for parent in own] or ([start] if start else [])
            script += [f"commit {ref}", f"mark :{index + 1}", f"committer shapeguard <> {self._count} +0000", "data 0"]
            script += [f"{'merge' if position else 'from'} {name}" for position, name in enumerate(names)]
            script += ["deleteall", f"get-mark :{index + 1}"]
            self._count += 1
        return self._git("fast-import", "--quiet", stdin="\n".join([*script, ""]).encode()).split()

    def revision(self, node: Node) -> Revision:
        return self._stand_ins[node]() if node in self._stand_ins else self._commit(node)

    def revisions(self, nodes: Collection[Node]) -> list[Revision]:
        if self._repository:
            self._repository.describe(node for node in nodes if node not in self._stand_ins)
        return list(map(self.revision, nodes))

    def times(self, nodes: Sequence[Node]) -> list[float]:
        """Return when each was committed. A release or a working tree comes after all commits."""
        lines = self._git("log", "--no-walk", "--stdin", "--format=%H %ct", stdin="\n".join([*nodes, ""]).encode())
        times = dict(map(str.split, lines.splitlines()))
        return [math.inf if node in self._stand_ins else int(times[node]) for node in nodes]

    def merge_bases(self, one: Node, other: Node) -> list[Node]:
        return (self._git.maybe("merge-base", "--all", one, other) or "").split()

    def range(self, goods: Iterable[Node], bad: Node) -> dict[Node, list[Node]]:
        """Return the nodes that `bad` reaches and no good node does, oldest first, each with its parents."""
        listing = self._git("rev-list", "--parents", "--topo-order", "--reverse", bad, "--not", *goods)
        return {nodes[0]: nodes[1:] for nodes in map(str.split, listing.splitlines())}

    def path(self, good: Node, bad: Node) -> list[Node]:
        """Return a path from `good` to its descendant `bad`, along first parents wherever these lead to `good`."""
        reaching = {good: good}
        for node, parents in self.range([good], bad).items():
            if parent := next((parent for parent in parents if parent in reaching), None):
                reaching[node] = parent
        path = [bad]
        while path[-1] != good:
            path.append(reaching[path[-1]])
        return path[::-1]

    def bisect(self, goods: Sequence[Node], bad: Node, judge: Callable[[Node], Verdict]) -> Node:
        """Drive `git bisect`, and return the earliest node that it knows to be bad. The goods are its ancestors."""
        # git reads the files of the commits that it bisects, and a partial clone lacks them. So it gets a copy of the
        # graph in empty commits, in which one root stands for all that is known to be good.
        inside = self.range(goods, bad)
        number = {node: index for index, node in enumerate(inside, 1)}
        parents = [[number[item] for item in own if item in number] or [0] for own in inside.values()]
        root, *copies = self._empty_commits([[], *parents])
        originals, git = dict(zip(copies, inside, strict=True)), self._git
        git("update-ref", "--no-deref", "HEAD", copies[-1])
        try:
            git("bisect", "start", "--no-checkout", copies[-1], root, "--")
            judged = {copies[-1], root}
            # The answer is read from refs, as git's prose changes between its versions.
            while (node := git("rev-parse", "BISECT_HEAD")) not in judged:
                judged.add(node)
                git("bisect", judge(originals[node]), node)
        except GitError as error:
            if error.status != _ONLY_SKIPPED_LEFT:
                raise
        first_bad = git("rev-parse", "refs/bisect/bad")
        git("bisect", "reset")
        return originals[first_bad]


def _in_line(count: int) -> list[list[int]]:
    return [[index - 1] if index else [] for index in range(count)]
