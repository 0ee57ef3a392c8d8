"""Plans the passes that follow the one on the main batch, and notices a run that proves nothing."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Callable, Collection, Iterable, NamedTuple, Sequence, get_args

from ..protocol.inspection import Scope
from ..protocol.snapshot import IN_EVAL, MEDIUM_BATCH, Layer, Measurement, MeasurementKind, StepRun, Values
from .batches import Batch, FixedBatch
from .draws import USUAL, Variant

# With 17 and 42, the longest sequences leave every remainder of the strides 2, 3 and 4. SpecAugment and local
# attention do nothing new below a few hundred frames. A search makes a step for each frame, and gets fewer.
_LONG_IN_TRAINING = 304, 190
_LONG = 112, 70
_SHORT = 3, 1
_HUGE = 1000, 1000


class Pass(NamedTuple):
    batch: Batch
    backward: bool = False
    draws: Variant = USUAL
    in_eval: bool = False
    """Whether it runs a training step with the train flag off. Of the layers it measures only the outputs."""

    @property
    def name(self) -> str:
        if self.draws is not USUAL:
            return f"{self.draws.name} draws"
        return self.batch.name + IN_EVAL if self.in_eval else self.batch.name


@dataclass
class Plan:
    """What a framework knows of a case after the main batch."""

    step: str
    trains: bool
    main: Batch
    labels: Sequence[str]
    """The inputs that hold integers along a time dim of their own."""
    layers: Sequence[Layer]
    computed: Collection[str]
    """The layers that are computed from floats of the inputs or from variables, and so should not be constant."""
    draws: Sequence[Variant]
    passes: dict[str, Pass] = field(default_factory=dict)
    """Those that have been run, by name."""

    def carry_out(
        self, run_pass: Callable[[Pass], list[Measurement]], so_far: Sequence[Measurement], scope: Scope | None = None
    ) -> StepRun:
        """Run the further passes. `run_pass` returns the measurements of one, in which a failure is a `not_run`."""
        found = list(so_far)

        def run(item: Pass) -> list[Measurement]:
            is_needed = not scope or item.name in scope.passes or (item.name == MEDIUM_BATCH and scope.passes)
            return run_pass(item) if is_needed else []

        self.passes = {item.name: item for item in (Pass(self.main), Pass(self.main, in_eval=self.trains))}

        def add(item: Pass, measurements: list[Measurement] | None = None) -> None:
            self.passes[item.name] = item
            measurements = run(item) if measurements is None else measurements
            found.extend(measurements)
            is_rejected = any(each.fails and each.kind == "values" for each in measurements)
            if self.trains and item.draws is USUAL and not item.in_eval and not is_rejected:
                add(Pass(item.batch, in_eval=True))

        if isinstance(self.main, FixedBatch):
            for variant in self.draws:
                add(Pass(self.main, draws=variant))
            return self._result(found, {**self._constant_outputs(), **self._vacuous(found)})

        longest = max(self.main.seeded().frames)
        # The medium batch's quiet sequence shows an epsilon. The long batch's loud one shows a threshold.
        medium, measurements = self._fitted(Batch(MEDIUM_BATCH, (2 * longest + 8, longest + 6), gains=(1, 0.01)), run)
        add(Pass(medium), measurements)
        labelled = Batch("labelled", medium.frames)
        # Short labels on every batch would leave a decoder without gradients from its later positions.
        if self.main.seeded().frames_per_label and medium.frames_per_label:
            measurements = run(Pass(labelled, self.trains))
            if not any(item.fails for item in measurements):
                self.passes[labelled.name] = Pass(labelled, self.trains)
                found += measurements
        for variant in self.draws:
            add(Pass(self.main, draws=variant))
        add(Pass(replace(medium, name="long", frames=_LONG_IN_TRAINING if self.trains else _LONG, gains=(1, 8))))
        # Where nothing is proved, try inputs that suit a logarithm, ones that pass any threshold, and more labels.
        others = [
            replace(medium, name="positive", gains=(), is_positive=True),
            replace(medium, name="huge", gains=_HUGE),
        ]
        others += [labelled] if medium.frames_per_label and labelled.name not in self.passes else []
        for batch in others:
            if self._vacuous(found):
                add(Pass(batch, self.trains))
        vacuous = self._vacuous(found)
        # This comes last, as it is the likeliest to fail, and a failure can leave a model in disorder.
        add(Pass(replace(medium, name="short", frames=_SHORT, gains=())))
        return self._result(found, vacuous)

    def _result(self, found: list[Measurement], vacuous: dict[str, str]) -> StepRun:
        batches = {name: str(item.batch) for name, item in self.passes.items()}
        return StepRun(self.step, batches, vacuous=vacuous or None, measurements=tuple(found))

    def _constant_outputs(self) -> dict[str, str]:
        """Return the outputs with the reason, if each is one number many times over."""
        outputs = {layer.name: layer.values for layer in self.layers if layer.is_output and layer.values}
        are_constant = all(
            item.count > 2 * (1 + self.trains) and len(set(item.summary)) == 1 for item in outputs.values()
        )
        return dict.fromkeys(outputs if are_constant else (), "it is constant, which proves nothing")

    def _fitted(self, batch: Batch, run: Callable[[Pass], list[Measurement]]) -> tuple[Batch, list[Measurement]]:
        """Return the batch with labels that the model accepts, and its measurements."""
        failing = {layer.name for layer in self.layers if layer.not_run}
        tried: list[tuple[int, bool, int, Batch, list[Measurement]]] = []
        for candidate in batch.with_labels_that_may_fit(self.labels):
            measurements = run(Pass(candidate, self.trains))
            failures = [item for item in measurements if item.fails and item.kind in ("values", "loss")]
            count = sum(item.layer not in failing for item in failures)
            if not count:
                return candidate, measurements
            tried.append((count, bool(candidate.frames_per_label), len(tried), candidate, measurements))
        return min(tried)[-2:]

    def _vacuous(self, measurements: Sequence[Measurement]) -> dict[str, str]:
        values: dict[str, list[Values]] = {layer.name: [layer.values] for layer in self.layers if layer.values}
        losses: dict[tuple[str, str], list[float | None]] = defaultdict(list)
        gradients: dict[tuple[str, str], list[Values]] = defaultdict(list)
        for item in measurements:
            if item.kind == "values" and item.values and item.layer in values and not item.batch.endswith(IN_EVAL):
                values[item.layer].append(item.values)
            elif item.kind == "gradient" and item.values:
                gradients[item.layer, item.subject].append(item.values)
            elif item.kind == "loss" and item.numbers and "sum" in item.numbers and not item.numbers.get("as_error"):
                losses[item.layer, item.subject].append(item.numbers["sum"])
        reasons = {name: "its gradient is NaN" for (name, _), each in gradients.items() if _is_nan(each)}
        constant = {name for name in values if name in self.computed and _is_constant(values[name])}
        read = {source for layer in self.layers for source in layer.sources}
        passed_on = {source for layer in self.layers if layer.name not in constant for source in layer.sources}
        for layer in (layer for layer in self.layers if layer.values and not layer.is_input):
            # Zeros in the shape of a layer that has other readers hide nothing.
            hides = layer.variables or layer.name not in read or set(layer.sources) - constant - passed_on
            if _is_nan(values[layer.name]):
                reasons[layer.name] = "it is NaN"
            elif layer.name in constant and layer.sources and hides:
                reasons[layer.name] = "it is constant"
        for (name, _), sums in losses.items():
            if not any(sums):
                reasons[name] = "its loss is 0" if 0 in sums else "its loss is NaN or infinite"
        return {name: f"{reason} on every batch, which proves nothing" for name, reason in reasons.items()}


def in_order_of_layers(measurements: Iterable[Measurement], layers: Sequence[Layer]) -> tuple[Measurement, ...]:
    """Sort measurements for a reader. Those of one subject stay in the order of their batches."""
    ranks = {layer.name: index for index, layer in enumerate(layers)}
    kinds = get_args(MeasurementKind)
    return tuple(
        sorted(measurements, key=lambda item: (ranks.get(item.layer, len(ranks)), kinds.index(item.kind), item.subject))
    )


def _is_nan(each: Sequence[Values]) -> bool:
    return any(item.nan for item in each) and all(item.nan + item.inf == item.count for item in each)


def _is_constant(each: Sequence[Values]) -> bool:
    finite = [item for item in each if item.count > item.nan + item.inf]
    return len(finite) > 1 and len({end for item in finite for end in item.summary}) == 1
