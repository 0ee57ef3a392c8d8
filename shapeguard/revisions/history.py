"""A graph of revisions in a private clone, where `git bisect` can run without touching the user's repository."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from shapeguard.core.comparison import Verdict
from shapeguard.core.revision import Revision
from shapeguard.revisions.git import Git, GitError
from shapeguard.revisions.repository import Repository

Node = str
"""The sha of a commit in the clone: a real one, or an empty one that stands in for a revision."""

_ONLY_SKIPPED_LEFT = 2


class History:
    def __init__(self, scratch: Path, repository: Repository | None, commit: Callable[[str], Revision]) -> None:
        """Borrow the repository's objects, if there is one. `commit` returns the revision of one of its shas."""
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._commit = commit
        self._stand_ins: dict[Node, Revision] = {}
        self._git = Git(self._folder, bare=True)
        self._git("init", "--quiet", "--bare", "--template=")
        if repository:
            (self._folder / "objects/info/alternates").write_bytes(bytes(repository.git_folder / "objects") + b"\n")
            if repository.is_shallow:
                shutil.copyfile(repository.git_folder / "shallow", self._folder / "shallow")

    def line(self, revisions: Sequence[Revision], parent: Node | None = None) -> list[Node]:
        """Add a line of empty commits that stand in for the revisions."""
        first = len(self._stand_ins)
        ref = f"refs/heads/line{first}"
        script = "".join(
            f"commit {ref}\ncommitter shapeguard <> {first + index} +0000\ndata 0\n"
            + (f"from {parent}\n" if parent and not index else "")
            for index in range(len(revisions))
        )
        self._git("fast-import", "--quiet", stdin=script.encode())
        nodes = self._git("rev-list", f"-{len(revisions)}", "--first-parent", ref).split()[::-1]
        self._stand_ins.update(zip(nodes, revisions, strict=True))
        return nodes

    def revision(self, node: Node) -> Revision:
        return self._stand_ins.get(node) or self._commit(node)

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
        git = self._git
        git("update-ref", "--no-deref", "HEAD", bad)
        try:
            git("bisect", "start", "--no-checkout", bad, *goods, "--")
            judged = {bad, *goods}
            # The answer is read from refs, as git's prose changes between its versions.
            while (node := git("rev-parse", "BISECT_HEAD")) not in judged:
                judged.add(node)
                git("bisect", judge(node), node)
        except GitError as error:
            if error.status != _ONLY_SKIPPED_LEFT:
                raise
        first_bad = git("rev-parse", "refs/bisect/bad")
        git("bisect", "reset")
        return first_bad
