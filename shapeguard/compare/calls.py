"""Tells which calls of modules lie around a tensor, and which tensors are a call's results."""

from collections import defaultdict
from functools import cached_property

from shapeguard.compare.alignment import SnapshotPair


class Calls:
    """The calls of modules, each inside its caller's. There are none for a net dict, or without `--values`."""

    def __init__(self, pair: SnapshotPair) -> None:
        self._pair, self._step = pair, pair.measured.step

    def around(self, name: str) -> list[str]:
        """Return the calls that a tensor is an inner one of, innermost first."""
        found: list[str] = []
        for layer in self._pair.sides(name)[-1:] if self._pair.measured.runs and name not in self._outputs else ():
            found += filter(None, [layer.part_of if layer.is_input else self._pair.layer(layer.call).caller])
        for call in found:
            callers = [layer.caller for layer in self._pair.sides(call)[-1:]]
            found += (caller for caller in callers if caller and caller not in found)
        return found

    def is_handed_over_by_the_step(self, name: str) -> bool:
        return self._pair.layer(name).is_input and self._pair.layer(name).part_of == self._step

    def inside(self, calls: set[str]) -> list[str]:
        """Return the inner tensors of these calls."""
        return [name for name in self._pair.position if not calls.isdisjoint(self.around(name))] if calls else []

    def results(self, call: str) -> list[str]:
        return self._outputs if call == self._step else self._results[call]

    @cached_property
    def _results(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for layer in map(self._pair.layer, self._pair.position):
            if not layer.is_input and any(side.dtype != "none" for side in self._pair.sides(layer.name)):
                found[layer.call].append(layer.name)
        return found

    @cached_property
    def _outputs(self) -> list[str]:
        """The step's results. If it marks any, it may get them from other calls than before."""
        layers = list(map(self._pair.layer, self._pair.position))
        marks_any = any(layer.is_marked for layer in layers)

        def is_output(name: str, call: str) -> bool:
            return all(side.is_output for side in self._pair.sides(name)) and (
                call in self._pair.aligned or not marks_any
            )

        return [layer.name for layer in layers if layer.is_marked or is_output(layer.name, layer.call)]
