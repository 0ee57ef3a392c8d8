"""Git histories whose commits build to given snapshots, for the tests of the search."""

from pathlib import Path

from nets import commit, layer, net
from support import Repo

from shapeguard.bisect.evidence import Evidence
from shapeguard.bisect.scan import scan
from shapeguard.bisect.search import search
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Case, Config
from shapeguard.core.change import Selection
from shapeguard.core.kinds import Tolerance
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

    def answers(self, sightings):
        return {
            (change.layer, tuple(map(self.shas.index, item.boundary.candidates)))
            for item in sightings
            for change in item.changes
        }
