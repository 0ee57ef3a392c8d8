"""The search, on real `git bisect`, against a linear scan of generated histories."""

import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import commit, layer, net
from support import Repo

from shapeguard.bisect.evidence import Evidence
from shapeguard.bisect.scan import scan
from shapeguard.bisect.search import search
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import Case, Config
from shapeguard.core.change import Selection
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.snapshot import Failure, Snapshot
from shapeguard.revisions.history import History
from shapeguard.revisions.repository import Repository

CASE = Case(Config("net", Path("net")), "train")


def state(**versions):
    return net(*(layer(name, dtype=f"type{version}") for name, version in sorted(versions.items())))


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


@st.composite
def histories(draw):
    """A graph with merges in which layers change, at times more than once or back, and stretches are untestable."""
    count = draw(st.integers(3, 16))
    parents, versions = [[]], [dict.fromkeys("abc", (0, 0))]
    for index in range(1, count):
        above = list(
            dict.fromkeys(max(index - back, 0) for back in draw(st.lists(st.integers(1, 4), min_size=1, max_size=2)))
        )
        # A merge keeps the later edit of each layer.
        merged = {name: max(versions[parent][name] for parent in above) for name in "abc"}
        for name in draw(st.lists(st.sampled_from("abc"), max_size=1)):
            merged[name] = index, draw(st.sampled_from([index, 0]))
        parents.append(above)
        versions.append(merged)
    truth = [{name: value for name, (_, value) in item.items()} for item in versions]
    good = draw(st.integers(0, 2))
    stretches = draw(st.lists(st.tuples(st.integers(0, count), st.integers(1, 3)), max_size=2))
    broken = {index for start, length in stretches for index in range(start, start + length)} - {good, count - 1}
    gap = draw(st.sampled_from([None, failed("unrelated")]))
    return parents, truth, good, [gap if index in broken else state(**item) for index, item in enumerate(truth)]


@settings(max_examples=150)
@given(histories())
def test_the_search_never_names_a_wrong_commit(history):
    parents, truth, good, snapshots = history
    with tempfile.TemporaryDirectory() as folder:
        answers = World(folder, snapshots, parents).search(good)

    def changes(index, name):
        """The linear scan, which sees the untestable commits too."""
        return bool(parents[index]) and all(truth[parent][name] != truth[index][name] for parent in parents[index])

    def descends(index, ancestor):
        return index == ancestor or any(descends(parent, ancestor) for parent in parents[index])

    assert {name for name, _ in answers} >= {name for name in "abc" if truth[good][name] != truth[-1][name]}
    for name, candidates in answers:
        if len(candidates) == 1:
            assert changes(candidates[0], name)
        else:
            assert all(not snapshots[index] or snapshots[index].failure for index in candidates[:-1])
    for name in "abc":
        # Where a layer changes just once, that commit is the answer, or among the candidates.
        edits = [index for index in range(len(truth)) if changes(index, name)]
        if len(edits) == 1 and descends(len(truth) - 1, edits[0]) != descends(good, edits[0]):
            assert all(edits[0] in candidates for found, candidates in answers if found == name)


OK, NEW = state(a=0), state(a=1)
F, REWORDED, OTHER = failed("ValueError: a"), failed("TypeError: b"), failed("KeyError: c", "elsewhere")


@pytest.mark.parametrize(
    ("snapshots", "expected"),
    [
        pytest.param([OK, OK, NEW, NEW, state(a=2)], [(2,), (4,)], id="changed twice"),
        pytest.param([OK, *[state(a=7)] * 5, OK, NEW], [(7,)], id="past a change that is undone"),
        pytest.param([OK, None, F, None, OK, NEW, NEW], [(5,)], id="past untestable commits"),
        pytest.param([OK, OK, None, F, NEW, NEW], [(2, 3, 4)], id="hidden"),
        pytest.param([OK, OK, REWORDED, REWORDED, REWORDED, F], [(2,)], id="a failure that is reworded"),
        pytest.param([OK, *[OTHER] * 5, OK, F], [(7,)], id="past a failure elsewhere"),
        pytest.param([OK, *[REWORDED] * 5, OK, F], [(7,)], id="past another failure in the layer"),
        pytest.param([OK, F, OTHER, OTHER, OTHER, F], [(1,)], id="a failure that is masked for a while"),
        pytest.param([OK, OTHER, OTHER, F], [(1, 2, 3)], id="a failure that starts behind another"),
        pytest.param([F, F, OK, *[REWORDED] * 5, OK], [(2,)], id="a fix"),
    ],
)
def test_hard_lines(tmp_path, snapshots, expected):
    assert sorted(candidates for _, candidates in World(tmp_path, snapshots).search()) == expected


def test_changes_of_one_commit_share_one_logarithmic_search(tmp_path):
    world = World(tmp_path, [state(a=0, b=0, c=0)] * 300 + [state(a=1, b=1, c=1)] * 213)
    assert world.search() == {(name, (300,)) for name in "abc"}
    assert len(world.built) <= math.log2(512) + 3


def test_a_scan_sees_what_was_undone_and_blames_no_merge(tmp_path):
    snapshots = [OK, NEW, OK, NEW, None, OK]
    assert World(tmp_path, snapshots, [[], [0], [0], [2, 1], [3], [4]]).scan() == {("a", (1,)), ("a", (4, 5))}
