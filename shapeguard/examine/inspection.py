"""Plans the inspection of a changed case, and adds what it finds to the causes."""

import hashlib
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from shapeguard.compare.alignment import SnapshotPair
from shapeguard.compare.outputs import inference_pass
from shapeguard.compare.renames import Renames
from shapeguard.core.change import Change, Measured, Numbers
from shapeguard.core.kinds import Tolerance
from shapeguard.examine.functions import FunctionFinder
from shapeguard.examine.sparing import spared_layers
from shapeguard.probe.protocol.inspection import Difference, Findings, Inspection, Scope, mark_of
from shapeguard.probe.protocol.snapshot import IN_EVAL, MAIN_BATCH, MEDIUM_BATCH, Snapshot

# A model with more numbers in its layers is replayed only on the main batch, and on those that show a cause.
_SMALL = 2_000_000
_MOST_MEASUREMENTS = 50


class InspectionPlan:
    def __init__(self, before: Snapshot, after: Snapshot, changes: list[Change], tolerance: Tolerance) -> None:
        assert after.run
        self._run, self._layers, self._tolerance = after.run, {layer.name: layer for layer in after.layers}, tolerance
        renames = Renames(before, after)
        self._renamed = renames.tensors
        self._old_names = {new: old for old, new in renames.layers.items()}
        causes = [change for change in changes if not change.caused_by and change.level == "change"]
        self._measured = list(filter(_has_whole_tensor, causes))[:_MOST_MEASUREMENTS]
        self._traced = set(filter(None, map(self._code_of, causes)))
        refactored = (change for change in changes if change.is_refactor and not change.caused_by)
        self._spared = spared_layers(SnapshotPair(renames.applied(), after), [*causes, *refactored])
        passes = {MAIN_BATCH, MAIN_BATCH + IN_EVAL, *(change.batch for change in causes)}
        if sum(layer.values.count for layer in after.layers if layer.values) < _SMALL:
            passes |= {name for name in self._run.batches if not name.endswith((IN_EVAL, "draws"))}
        self._passes = tuple(name for name in self._run.batches if name in passes)
        self._outputs = tuple(layer.name for layer in after.layers if layer.is_output and after.given)
        self.scope = scope_of(self._measured, self._passes)
        self._reference = hashlib.sha256(msgspec.json.encode(before)).hexdigest()

    def goes_beyond(self, other: "InspectionPlan") -> bool:
        return not (self._traced <= other._traced and set(self._spared) <= set(other._spared))

    def jobs(self, base: object) -> tuple[Inspection, Inspection]:
        """Return the inspections for the two sides. `base` identifies the old one."""
        marks = [tuple(mark_of((item.old, item.new)[side].values) for item in self._measured) for side in (0, 1)]
        layers = sorted(self._traced)
        old_layers = tuple(self._old_names.get(name, name) for name in layers)
        renamed = tuple(self._renamed.items())
        old_outputs = tuple(self._old_names.get(name, name) for name in self._outputs)
        first = Inspection(None, self._passes, marks[0], old_layers, renamed_layers=renamed, outputs=old_outputs)
        reference = hashlib.sha256(ascii((base, self._reference, first, self.scope)).encode()).hexdigest()
        return first, Inspection(
            reference,
            self._passes,
            marks[1],
            traced_layers=tuple(layers),
            spared_layers=tuple(self._spared),
            outputs=self._outputs,
            output_pass=inference_pass(self._run) if self._outputs else "",
            rtol=self._tolerance.rtol,
            atol=self._tolerance.atol,
        )

    def described(self, cause: Change, findings: tuple[Findings, Findings], finder: FunctionFinder) -> Change:
        """Return a cause with the differences of its elements, and with its function."""
        layer = self._code_of(cause)
        function = finder.in_layer((self._old_names.get(layer, layer), layer), findings, self._tolerance)
        return replace(cause.in_function(function), difference=self._difference(cause, findings[1]))

    def _difference(self, cause: Change, findings: Findings) -> Difference | None:
        for change, difference in zip(self._measured, findings.differences, strict=True):
            if (change.old, change.new) == (cause.old, cause.new):
                return difference
        if not isinstance(cause.new, Numbers) and not (cause.kind == "random" and cause.distance):
            return None
        passes = cause.batch, cause.batch + IN_EVAL
        found = (item.difference for item in findings.replayed if item.layer == cause.tensor and item.batch in passes)
        return max(filter(None, found), key=lambda item: item.distance, default=None)

    def _code_of(self, cause: Change) -> str:
        """Return the call of a module, or the step, whose functions have computed a cause. A net dict has none."""
        layer = self._layers.get(cause.layer or "")
        if cause.kind in ("params", "init", "update") or not any(item.caller for item in self._layers.values()):
            return ""
        return self._run.name if cause.layer == self._run.name or (layer and layer.is_marked) else cause.layer or ""


def scope_of(changes: Sequence[Change], replayed: Sequence[str] = ()) -> Scope:
    """Return the part of the step that shows these changes, and that lets these passes be replayed."""
    on_main = "", MAIN_BATCH, MAIN_BATCH + IN_EVAL
    passes = {change.batch for change in changes}.difference(on_main)
    # A pass in eval follows the one in training on its batch.
    passes |= {name.removesuffix(IN_EVAL) for name in passes}
    passes |= {MEDIUM_BATCH for name in replayed if name not in on_main}
    return Scope(tuple(sorted(passes)), tuple(sorted({change.kind for change in changes})))


def _has_whole_tensor(change: Change) -> bool:
    """Return whether a change is in the fingerprint of a gradient or a variable, and that was not thinned."""
    if not isinstance(change.new, Measured) or not (change.old.values and change.new.values) or change.kind == "random":
        return False
    return change.batch == MAIN_BATCH or getattr(change.new.measurement, "kind", None) != "backward"
