"""Follows each built-in case through history, and finds the commits at which its structure changes.

Most commits edit code that all cases run, and to build them all each time would take days. So a commit gets the cases
of the classes that it edits, and a sample of the others that run its edits. A case that has been passed over often is
built too. Wherever two builds of a case differ, the commits between them are bisected. Guesses only choose what to
build: a commit is named only if it and the one before it were built.
"""

import bisect
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from shapeguard.commands.session import Session
from shapeguard.compare.snapshots import compare
from shapeguard.core.case import BUILTIN, Case
from shapeguard.core.change import Change
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.footprint import words_in
from shapeguard.probe.protocol.messages import Build, Untestable
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.runner.reuse.file_edit import ON_IMPORT
from shapeguard.runner.reuse.revision_edit import RevisionEdit
from shapeguard.runner.reuse.sections import without_shared

# How a commit bears on a case: not at all, outside of functions, in lines that it runs, or in its own class.
_UNRELATED, _AROUND, _RUN, _OWN = range(4)
_WEIGHTS = 0.001, 0.2, 1, 30
"""For each of these, how likely the commit is to have changed the case."""
_MOST_PASSED_OVER = 300
"""A case is built once the commits since its last build weigh this much."""
_OWN_PER_SAMPLE = 5
_MOST_PER_SAMPLE = 3
"""A sample grows to this many times its size while there are edited lines that none of its cases runs."""
_NEW_SEARCHES = 4
"""At a time, for each kind of change. Most others then find their commit among those that are known."""


class Key(NamedTuple):
    """What makes two changes alike."""

    subject: str
    kind: str
    """For a build, it is `breaks` or `builds`."""


@dataclass
class Track:
    """One case through history. A position is an index of `State.commits`."""

    snapshots: dict[int, Snapshot] = field(default_factory=dict)
    bearings: bytearray = field(default_factory=bytearray)
    lines: dict[str, int] = field(default_factory=dict)
    """The coverage of its latest build, in the lines of the commit that the scan has reached."""
    classes: set[str] = field(default_factory=set)
    """Those of the layer that it is a sample of."""
    lacks: set[str] = field(default_factory=set)
    """The words that its failure quotes. A commit that brings one in may mend it."""
    passed_over: float = 0
    unfinished: set[int] = field(default_factory=set)
    settled: set[tuple[int, int]] = field(default_factory=set)
    """The pairs of neighbouring builds between which there is nothing more to find."""

    def neighbours(self) -> set[tuple[int, int]]:
        """Return each pair of builds with no other between them, or with only failures."""
        built = sorted(self.snapshots)
        working = [position for position in built if not self.snapshots[position].failure]
        return {*itertools.pairwise(built), *itertools.pairwise(working)}


@dataclass
class State:
    commits: list[str]
    configs: list[str]
    sample: int
    done: int = 0
    tracks: dict[str, Track] = field(default_factory=dict)
    versions: list[int | None] = field(default_factory=list)
    """The newest behaviour version at each position."""
    found: dict[int, set[Key]] = field(default_factory=dict)
    """What each commit is known to have done, as `_clues` gives it."""
    untestable: set[tuple[str, int]] = field(default_factory=set)
    """The loaders that cannot import a commit, each with its position."""
    builds: int = 0
    seconds: float = 0


def is_versioned(case: Case) -> bool:
    return case.config.name.endswith("versioned")


def causes(case: Case, before: Snapshot, after: Snapshot) -> Iterator[tuple[Key, Change]]:
    """Yield the changes that arise between two snapshots, of the notices only those in the order of axes."""
    part, _, name = case.config.name.removeprefix(BUILTIN).partition("/")
    own = {
        "layers": name.partition("@")[0],
        "frontend": f"frontend {name.rpartition('.')[0]}",
        "losses": f"loss {name.partition('@')[0]}",
    }.get(part, f"{part.removesuffix('s')} {name.partition('@')[0]}")
    for change in compare(before, after):
        if change.kind == "build" and after.failure and part == "layers" and change.layer is None:
            yield Key("outside of layers", "breaks"), change
        elif change.kind == "build":
            yield Key(own, "breaks" if after.failure else "builds"), change
        elif not change.caused_by and (change.level == "change" or change.kind == "order"):
            yield Key(own if part == "frontend" else str(change.layer_class), change.kind), change


class Search:
    def __init__(self, session: Session, state: State) -> None:
        self.session, self.state = session, state
        self.tracks = {
            case: state.tracks.setdefault(case.label, Track()) for case in session.corpus(state.configs).cases
        }
        self.revision = functools.cache(self._revision)
        self._has_frontend = functools.cache(
            lambda position: self._file(position, "returnn/frontend/__init__.py") != b""
        )

    def _revision(self, position: int) -> Revision:
        return self.session.resolver.resolve(self.state.commits[position])

    def scan(self, end: int) -> None:
        """Go on up to this position, or to the first build of a case, as nothing can be chosen without that."""
        wanted, edits = defaultdict[int, list[Case]](list), {}
        coverages = {case: track.lines for case, track in self.tracks.items()}
        for position in range(self.state.done, end):
            self.state.versions.append(self._newest_version(position))
            edits[position] = self._edit(position)
            starts = any(not track.bearings and self._exists(case, position) for case, track in self.tracks.items())
            wanted[position] = self._chosen(position, edits[position])
            if starts:
                break
        end = max(edits) + 1
        is_last = end == len(self.state.commits)
        limit = _WEIGHTS[_UNRELATED] if is_last else _MOST_PASSED_OVER
        for case, track in self.tracks.items():
            if self._exists(case, end - 1) and track.passed_over >= limit:
                wanted[end - 1].append(case)
                track.passed_over = 0
        builds = self._build(wanted)
        for case, track in self.tracks.items():
            track.lines = coverages[case]
        for position, edit in edits.items():
            self._move(edit)
            for case, build in builds[position].items():
                _note_build(self.tracks[case], build)
        while probes := self._next_probes():
            self._build(probes)
        self.state.done = end

    def _edit(self, position: int) -> RevisionEdit | None:
        reuse = self.session.runner.reuse
        return reuse.edit(self.revision(position - 1), self.revision(position)) if reuse and position else None

    def _file(self, position: int, path: str) -> bytes:
        repository = self.session.resolver.workspaces["returnn"].require_repository("the atlas")
        blob = repository.files_at(self.state.commits[position]).blob(path)
        return repository.objects.read(blob) if blob else b""

    def _newest_version(self, position: int) -> int | None:
        match = re.search(rb"latest_behavior_version = (\d+)", self._file(position, "returnn/util/basic.py"))
        return int(match[1]) if match else None

    def _exists(self, case: Case, position: int) -> bool:
        """Return whether a case can tell anything at a position. Without versions, a versioned one equals its twin."""
        if is_versioned(case) and self.state.versions[position] is None:
            return False
        return case.config.loaders[0] != "frontend" or self._has_frontend(position)

    def _move(self, edit: RevisionEdit | None) -> None:
        for track in self.tracks.values() if edit else ():
            assert edit
            if edited := [path for path in edit.modules if track.lines.get(path)]:
                track.lines = track.lines | {path: edit.of_file(path).moved(track.lines[path]) for path in edited}

    def _chosen(self, position: int, edit: RevisionEdit | None) -> list[Case]:
        """Note how a commit bears on each case, and return the cases to build at it."""
        versions = self.state.versions
        is_raised = position > 0 and versions[position] != versions[position - 1]
        edited = edit.modules if edit else ()
        bearing = _Bearing(edit, [path for path in edited if any(path in item.lines for item in self.tracks.values())])
        chosen, pools = [], defaultdict[tuple[str, int], dict[Case, frozenset[object]]](dict)
        for case, track in self.tracks.items():
            level, lines = bearing.on(track)
            if is_raised and is_versioned(case):
                level = _OWN if level >= _RUN else _RUN
            if not track.bearings and self._exists(case, position):
                chosen.append(case)
            elif not track.bearings:
                continue
            elif level >= _RUN:
                pools[case.config.loaders[0], level][case] = lines
            track.bearings.extend([_UNRELATED] * (position - len(track.bearings)) + [level])
            track.passed_over += _WEIGHTS[min(level, _RUN)]
        for (_, level), pool in pools.items():
            chosen += self._sample(pool, self.state.sample * (_OWN_PER_SAMPLE if level == _OWN else 1))
        for case in chosen:
            self.tracks[case].passed_over = 0
        self._move(edit)
        return chosen

    def _sample(self, pool: dict[Case, frozenset[object]], count: int) -> Iterator[Case]:
        """Pick cases that run all edited lines between them, in many situations, and that were built long ago."""
        covered, situations = set[object](), Counter[str]()

        def situation(case: Case) -> str:
            return re.split("[@.]", case.config.name)[-1]

        def merit(case: Case) -> tuple[object, ...]:
            track = self.tracks[case]
            return len(pool[case] - covered), not track.lacks, -situations[situation(case)], track.passed_over

        for index in range(min(max(count, _MOST_PER_SAMPLE * self.state.sample), len(pool))):
            best = max(pool, key=merit)
            if index >= count and pool[best] <= covered:
                return
            yield best
            covered |= pool.pop(best)
            situations[situation(best)] += 1

    def at(self, case: Case, position: int, version: int | None = None) -> Case:
        """Return a case with a behaviour version that a position has, by default its newest."""
        newest = self.state.versions[position]
        if not (is_versioned(case) and newest):
            return case
        return case.with_overrides({"behavior_version": min(version or newest, newest)})

    def _build(self, wanted: dict[int, list[Case]]) -> dict[int, dict[Case, Build]]:
        positions = sorted(position for position, cases in wanted.items() if cases)
        orders = [
            (self.revision(position), [self.at(case, position) for case in wanted[position]]) for position in positions
        ]
        builds: dict[int, dict[Case, Build]] = defaultdict(dict)
        for position, outcomes in zip(positions, self.session.runner.build(orders), strict=True):
            self.state.builds += len(outcomes)
            for case in wanted[position]:
                track, outcome = self.tracks[case], outcomes[self.at(case, position)]
                if isinstance(outcome, Build):
                    builds[position][case] = outcome
                    # Equal snapshots are kept once.
                    equal = (item for item in track.snapshots.values() if item == outcome.snapshot)
                    track.snapshots[position] = next(equal, outcome.snapshot)
                    continue
                track.passed_over = _MOST_PASSED_OVER
                if isinstance(outcome, Untestable):
                    self.state.untestable.add((case.config.loaders[0], position))
                else:
                    track.unfinished.add(position)
        return builds

    def untried(self, case: Case, start: int, end: int) -> list[int]:
        """Return the positions between two at which a case is worth trying. One between two failures is not.

        A build that does not finish counts as a failure here, since each try would take until the time limit.
        """
        track, loader = self.tracks[case], case.config.loaders[0]
        inside = [position for position in (*track.snapshots, *track.unfinished) if start < position < end]
        failing = range(min(inside), max(inside) + 1) if inside else ()
        untried = (item for item in range(start + 1, end) if item not in failing)
        return [position for position in untried if (loader, position) not in self.state.untestable]

    def _next_probes(self) -> dict[int, list[Case]]:
        """Return the next builds of all searches between two builds that differ."""
        found, open_pairs = self.state.found, []
        for case, track in self.tracks.items():
            for start, end in sorted(track.neighbours() - track.settled):
                clues = _clues(case, track.snapshots[start], track.snapshots[end])
                if clues and (untried := self.untried(case, start, end)):
                    open_pairs.append((case, start, end, clues, untried))
                    continue
                track.settled.add((start, end))
                if clues:
                    found[end] = found.get(end, set()) | clues
        probes, searches, under_way = defaultdict[int, dict[Case, None]](dict), Counter[str](), set[Key]()
        for case, start, end, clues, untried in open_pairs:
            known = {position: found[position] for position in found if start < position <= end}
            if not (lacking := clues.difference(*known.values())):
                self.tracks[case].settled.add((start, end))
                continue
            kind = min(key.kind for key in lacking)
            if not lacking <= under_way and searches[kind] < _NEW_SEARCHES * self.session.runner.width:
                searches[kind] += 1
                under_way |= lacking
                probes[_likeliest(self.tracks[case], untried, end, known, lacking)][case] = None
        return {position: list(cases) for position, cases in probes.items()}


def _clues(case: Case, before: Snapshot, after: Snapshot) -> set[Key]:
    """Return what a known commit must have done to account for a difference. A failure goes by its error."""
    failure = before.failure or after.failure
    error = re.sub(r"[\d{].*", "", failure.error)[:80] if failure else ""
    return {key._replace(subject=error or key.subject) for key, _ in causes(case, before, after)}


def _likeliest(track: Track, untried: list[int], end: int, known: dict[int, set[Key]], keys: set[Key]) -> int:
    """Return the position that halves the chances of the commits to have made a change."""
    kinds = {key.kind for key in keys} - {"builds"}
    # The two sides of a stretch of failures are searched in turn. The middle of both would lie next to the stretch.
    end = min(position for position in (*track.snapshots, *track.unfinished, end) if position > untried[0])
    untried = [position for position in untried if position < end]

    def weight(position: int) -> float:
        # A commit that has made such a change in many classes has likely made this one too.
        alike = sum(key.kind in kinds for key in known.get(position, ()))
        return _WEIGHTS[track.bearings[position]] + 3 * alike**2

    sums = list(itertools.accumulate(map(weight, [*untried, end])))
    return untried[min(bisect.bisect_left(sums, sums[-1] / 2), len(untried) - 1)]


def _note_build(track: Track, build: Build) -> None:
    failure, layers = build.snapshot.failure, build.snapshot.layers
    track.lines = {path: int(lines or "0", 16) for path, lines in build.coverage.items()}
    track.lacks = set(re.findall(r"(\w+)'", failure.error)[:2] or [""]) if failure else set()
    own = (layer for layer in layers if layer.place and layer.name.rpartition("/")[2] == "layer")
    track.classes = {layer.place.name for layer in own if layer.place} or track.classes


class _Bearing:
    """Tells how the edits of one commit bear on cases."""

    def __init__(self, edit: RevisionEdit | None, imported: Iterable[str]) -> None:
        self._edits = {path: edit.of_file(path) for path in imported} if edit else {}
        self._is_wider = not edit or edit.is_opaque
        self._classes, self._new_words = set[str](), set[str]()
        for path in (*self._edits, *edit.others) if edit else ():
            assert edit
            sides = (side.read(path) if side.is_module(path) else b"" for side in (edit.old, edit.new))
            old, new = (text.decode(errors="replace") for text in without_shared(*sides)[:2])
            self._classes.update(re.findall(r"^class (\w+)", new, re.MULTILINE))
            self._new_words |= words_in(new) - words_in(old)
        self._sets: dict[tuple[str, int], frozenset[object]] = {}

    def on(self, track: Track) -> tuple[int, frozenset[object]]:
        """Return the level, and the edited lines that the case runs."""
        lines, is_around = frozenset[object](), self._is_wider
        for path, edit in self._edits.items():
            if path in track.lines:
                is_around |= bool(edit.lines & ON_IMPORT or edit.names or edit.signatures)
                lines |= self._as_set(path, track.lines[path] & edit.lines)
        if track.lacks & self._new_words or ((lines or is_around) and track.classes & self._classes):
            return _OWN, lines
        return _RUN if lines else _AROUND if is_around else _UNRELATED, lines

    def _as_set(self, path: str, bits: int) -> frozenset[object]:
        if (path, bits) not in self._sets:
            self._sets[path, bits] = frozenset((path, item.start()) for item in re.finditer("1", f"{bits:b}"[::-1]))
        return self._sets[path, bits]
