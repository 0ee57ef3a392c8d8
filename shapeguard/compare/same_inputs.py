"""Tells how much of a layer's difference is its own, and how much it has only taken over from its sources.

An inspection measures that, by running each layer on the inputs that it had before. Without one, the fingerprints still
show a layer in which a difference starts.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.tolerance import PRECISION, looseness
from shapeguard.core.graph import reached_from
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.protocol.inspection import Replayed
from shapeguard.probe.protocol.snapshot import IN_EVAL, MAIN_BATCH

# In fingerprints, a difference starts where it is above the rounding of other machines, and this many times that of
# the sources. One layer, such as a norm, is not taken to let it grow by more than the last factor.
_ROUNDING = 3e-5
_JUMP = 30
_GROWTH = 200
# Of the layers whose differences add up, those that make at least this share of the largest are named.
_SHARE = 0.1

_Run = dict[str, dict[str, Replayed]]
"""The comparisons of one run, by layer and pass."""


class SameInputs:
    def __init__(self, pair: SnapshotPair, replayed: Iterable[Replayed], tolerance: Tolerance) -> None:
        self._pair, self._tolerance = pair, tolerance
        runs: dict[int, _Run] = defaultdict(lambda: defaultdict(dict))
        self._replayed = runs[0]
        for item in replayed:
            if item.layer in pair.aligned and not item.batch.endswith("draws"):
                runs[item.run][item.layer][item.batch] = item
        self._sparing = [run for index, run in runs.items() if index]
        """The further runs, in which some layers were not replaced."""
        self._batches = {batch for each in self._replayed.values() for batch in each}

    def own_difference(self, name: str) -> Replayed | None:
        """Return the first pass in which a layer is outside the tolerance on the same inputs."""
        if any(self._agrees(run, name) for run in self._sparing):
            return None
        return next(filter(self._exceeds, self._replayed[name].values()), None)

    def agrees_as_a_whole(self, results: Sequence[str], inner: Sequence[str]) -> bool:
        """Return whether a call's results agree on the same inputs, with no inner tensor replaced that differs."""
        return any(
            all(self._agrees(run, name) for name in results)
            and not any(item.is_replaced and self._exceeds(item) for name in inner for item in run[name].values())
            for run in self._sparing
        )

    def endings(self, origin: str) -> Iterator[tuple[set[str], list[Replayed]]]:
        """Yield each run in which a layer's difference has ended, although its readers did not get the old tensor.

        A run is given as the tensors that were not replaced from there on, and the comparisons of their readers.
        """
        for run in (self._replayed, *self._sparing) if self._batches else ():
            replaced = {name for name in run if run[name] and all(item.is_replaced for item in run[name].values())}
            onward = {name: readers for name, readers in self._pair.readers.items() if name not in replaced}
            reached = reached_from([origin], onward).keys()
            if origin not in replaced and all(self._agrees(run, name) for name in reached & replaced):
                yield reached - replaced, [item for name in reached & replaced for item in run[name].values()]

    def hands_on_old(self, name: str, batch: str) -> bool:
        """Return whether a layer's readers got in this pass what they got before."""
        item = self._replayed[name].get(batch)
        return item is not None and (item.is_replaced or not self._exceeds(item))

    def grown_from(self, name: str, batch: str) -> list[str]:
        """Return the layers upstream of one that differs, whose small differences have only grown in it."""
        if batch in self._replayed[name]:
            if self.own_difference(name):
                return []
            return self._largest(self._pair.upstream_of([name]), batch, 0)
        if self._of_sources(name, batch) * _GROWTH < self._distance(name, batch):
            return []
        return self._largest(self._pair.upstream_of([name]) - {name}, batch, 0)

    def explaining(self, name: str | None, batch: str, distance: float) -> list[str]:
        """Return the layers up to this one, or among all, whose small differences can have grown to this distance."""
        return self._largest(
            self._pair.upstream_of([name]) if name else set(self._pair.aligned), batch, distance / _GROWTH
        )

    def _largest(self, names: set[str], batch: str, least: float) -> list[str]:
        """Return the layers that add the largest differences, unless none adds more than `least`."""
        own = {name: self._own(name, batch) for name in names}
        largest = max(own.values(), default=0)
        return sorted(
            (name for name in names if largest > least and own[name] >= _SHARE * largest), key=self._pair.rank
        )

    def _agrees(self, run: _Run, name: str) -> bool:
        return bool(run[name]) and run[name].keys() == self._batches and not any(map(self._exceeds, run[name].values()))

    def _exceeds(self, item: Replayed) -> bool:
        if not item.difference:
            return False
        layer, (rtol, atol) = self._pair.new[item.layer], self._tolerance
        dtypes = [side.dtype for name in (layer.name, *layer.sources) for side in self._pair.sides(name)]
        halves = dtypes if self._pair.has_half_precision(item.batch) else []
        share = max([rtol * looseness(item.batch), *(PRECISION.get(dtype, 0) for dtype in halves)])
        return item.difference.distance > atol + share * item.difference.scale

    def _own(self, name: str, batch: str) -> float:
        """Return the relative size of the difference that starts in a layer."""
        if batch in self._batches:
            passes = [batch, batch + IN_EVAL] if batch == MAIN_BATCH else [batch]
            found = (self._replayed[name][each].difference for each in passes if each in self._replayed[name])
            own = max((item.distance / (item.scale or 1) for item in found if item), default=0)
            # A difference that the usual run lacks stems from replacing a tensor whose meaning has changed.
            return own if own * _SHARE <= self._distance(name, batch) else 0
        distance = 0 if self._pair.precision(batch) else self._distance(name, batch)
        return distance if distance > max(_ROUNDING, _JUMP * self._of_sources(name, batch)) else 0

    def _of_sources(self, name: str, batch: str) -> float:
        return max((self._distance(source, batch) for source in self._pair.sources(name)), default=0)

    def _distance(self, name: str, batch: str) -> float:
        each = self._pair.fingerprints.get(name, {})
        # Of the main batch in eval only the outputs are measured apart. A layer's own fingerprint covers both passes.
        sides = each.get(batch) or (each.get(MAIN_BATCH) if batch == MAIN_BATCH + IN_EVAL else None)
        return sides[0].relative_distance(sides[1]) if sides else 0
