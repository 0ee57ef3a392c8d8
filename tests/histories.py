"""Git histories whose commits build to given snapshots, for the tests of the search."""

from pathlib import Path

from nets import commit, layer, net
from support import Repo

from shapeguard.bisect.evidence import Evidence
from shapeguard.bisect.scan import scan
from shapeguard.bisect.search import search
from shapeguard.bisect.timeline import Timeline
from shapeguard.compare.cases import compare_case
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Case, Config
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Culprit, SearchResult
from shapeguard.core.kinds import Tolerance
from shapeguard.core.results import Bisection, Diff, LeftOut
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import FINGERPRINT_SUMS, Failure, Snapshot, Values
from shapeguard.revisions.history import History
from shapeguard.revisions.repository import Repository

CASE = Case(Config("net", Path("net")), "train")


def state(**versions):
    return net(*(layer(name, dtype=f"type{version}") for name, version in sorted(versions.items())))


def scaled(factor):
    """A layer whose numbers are this factor."""
    return net(layer("a", values=Values(count=1, summary=(1, 1, 1), scale=1, sums=(factor,) * FINGERPRINT_SUMS)))


def failed(error, name="a"):
    return Snapshot(failure=Failure(error, name))


class World:
    """Commits 0..n with the given parents, and what each builds to. None: it cannot be tested."""

    def __init__(self, folder, snapshots, parents=None):
        self.snapshots = snapshots
        self.parents = parents or [[index - 1] * bool(index) for index in range(len(snapshots))]
        script = ""
        for index, above in enumerate(self.parents):
            script += f"commit refs/heads/c{index:04}\nmark :{index + 1}\ncommitter t <> {index} +0000\ndata 0\n"
            script += "".join(f"{'merge' if n else 'from'} :{parent + 1}\n" for n, parent in enumerate(above))
            script += f"M 644 inline returnn/version\ndata <<END\n{index}\nEND\n"
        repo = Repo(Path(folder))
        repo.git("init", "-q", "--bare")
        repo.git("fast-import", "--quiet", stdin=script)
        self.shas = repo.git("for-each-ref", "--format=%(objectname)").split()
        self.built = set()
        self.evidence = Evidence(History(repo.path, Repository(repo.path), commit), self.look, Tolerance())

    def look(self, revision, cases):
        self.built.add(revision.commit)
        return {CASE: self.snapshots[self.shas.index(revision.commit)]}

    def search(self, good=0, bad=-1):
        targets = {CASE: compare(self.snapshots[good], self.snapshots[bad])}
        return self.answers(search(self.evidence, self.shas[good], self.shas[bad], targets))

    def scan(self):
        commits = self.evidence.history.range([self.shas[0]], self.shas[-1])
        return self.answers(scan(self.evidence, commits, [CASE], Selection()))

    def scanned(self):
        """The result of `bisect --scan`."""
        history, selection = self.evidence.history, Selection()
        commits = history.range([self.shas[0]], self.shas[-1])
        found = []
        for item in sorted(
            scan(self.evidence, commits, [CASE], selection), key=lambda item: self.shas.index(item.boundary.after)
        ):
            before, *candidates = history.revisions([item.boundary.befores[0], *item.boundary.candidates])
            impact = self.compared(item.boundary.befores[0], item.boundary.after).impact
            found.append(
                (item.boundary, Culprit(candidates, before, {CASE: list(item.changes)}, impacts={CASE: impact}))
            )
        timeline = Timeline(self.evidence, self.shas[0], commits, found, selection, self.evidence.changes)
        culprits = timeline.with_undoings(lambda node: node)
        untested = [sha for sha, snapshot in zip(self.shas, self.snapshots, strict=True) if snapshot is None]
        untested, scanned, affected = map(history.revisions, (untested, commits, timeline.affected()))
        good, bad = history.revisions([self.shas[0], self.shas[-1]])
        ends = Diff(good, bad, [self.compared(self.shas[0], self.shas[-1])], LeftOut(), selection)
        return Bisection(good, ends, SearchResult(culprits, untested=untested, scanned=scanned, affected=affected), 0)

    def compared(self, *shas):
        return compare_case(CASE, *(Build(self.snapshots[self.shas.index(sha)]) for sha in shas), Selection())

    def answers(self, sightings):
        return {
            (change.layer, tuple(map(self.shas.index, item.boundary.candidates)))
            for item in sightings
            for change in item.changes
        }
