"""Measures all of a net dict's step beyond the layers' values on the main batch: from initial values to the update."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Hashable, Iterator, Mapping, Sequence

import numpy
import tensorflow as tf

from ... import failure
from ...frameworks.tensorflow import graph, initial
from ...frameworks.tensorflow.backward import Backward, owners_of_ops
from ...frameworks.tensorflow.run import Results, reason_of
from ...numerics import fingerprint, given
from ...numerics.batches import DEFAULT_STEP, Batch
from ...numerics.draws import USUAL, VARIANTS, Tally
from ...numerics.inspector import Inspector
from ...numerics.passes import Pass, Plan, in_order_of_layers
from ...protocol.messages import Build, Job
from ...protocol.snapshot import MAIN_BATCH, NO_GRADIENT, Layer, Measurement, NotRun, Snapshot
from ..returnn import omissions
from ..returnn.config import LoadedConfig
from . import checkpoints, feed, update
from .layers import owners
from .objective import STEP, Objective
from .replay import Replay
from .values import LayerValues, Reading, start
from .walk import Walk

# What comes out of these ops tells nothing of the floats that went in.
_FORGETFUL = ("Shape", "ShapeN", "Size", "ZerosLike", "OnesLike", "ArgMax", "ArgMin", "Equal", "NotEqual", "IsNan")
_COMPARISONS = "Less", "LessEqual", "Greater", "GreaterEqual"


class Training:
    def __init__(self, network: Any, walk: Walk, layers: Sequence[Layer], loaded: LoadedConfig, job: Job) -> None:
        """Complete the graph, and ask for all that is to be read."""
        self._walk, self._layers, self._loaded, self._job = walk, layers, loaded, job
        self._trains = job.mode == "train"
        checkpoint = checkpoints.load(network, loaded.config, job.checkpoint, self._trains) if job.checkpoint else None
        self._step = next(step for step in (job.step, checkpoint and checkpoint.step, DEFAULT_STEP) if step is not None)
        self._owners = {variable.op.name: name for name, variable in owners(walk, unsaved=True)}
        inspector = job.inspection and Inspector(job.inspection, job.tensors)
        self._found = [] if checkpoint else [*initial.measure(owners(walk))]
        self._objective = objective = Objective(network, walk)
        if job.mode != "search" and network.eval_flag:
            objective.build_losses()
        outputs = [(item.name, walk.data(item.name).placeholder) for item in layers]
        outputs = [(name, tensor) for name, tensor in outputs if tensor is not None]
        tensors = [
            (layer, item)
            for (layer, _), each in objective.losses.items()
            for item in each.values()
            if tf.is_tensor(item)
        ]
        self._computed, self._not_exercised = self._computed_layers(outputs), self._omissions(outputs + tensors)
        self._not_exercised += checkpoint.not_exercised if checkpoint else ()
        self._main = loaded.main_batch()
        if job.inputs:
            specs = feed.specs(walk.extern, network.extern_data.default_input, self._trains)
            self._main = given.batch(given.read(job.inputs), specs, self._main)
            self._not_exercised += given.seeded_inputs(self._main, feed.keys_in_use(walk.extern))
        drawing = owners_of_ops(outputs)
        self._labels = feed.label_keys(walk.extern, network.extern_data.default_input)
        self._backward: Backward | None = None
        self._broken: set[str] = set()
        self._latest: tuple[Batch | None, Sequence[Measurement]] = None, ()
        """The layers' values in the last pass. A graph without a train flag has the same in eval."""
        if self._trains and objective.total is not None:
            self._backward = Backward(outputs, owners_of_ops(outputs + tensors))
            objective.build_update(loaded.config, self._backward)
        self._found += [*objective.failures, *update.saved_otherwise(network, layers)]
        self._run = start(walk, job.format, self._step, seeds=job.seeds, float64=job.float64)
        if checkpoint:
            self._run.variables.keep(checkpoint.values)
        self._values = LayerValues(self._run, walk, layers)
        self._draws = [(drawing[item.op], item) for item in self._run.draws.found if item.op in drawing]
        self._losses = self._want_losses()
        self._gradients, self._edges = self._want_gradients()
        self._update = objective.updater and update.Update(objective, self._owners, self._backward)
        self._replay = inspector and Replay(self._values, inspector)

    def measure(self) -> Build:
        main = self._main
        self._layers = layers = self._values.on_main_batch(feed.feeds(self._walk.extern, main), len(main.frames))
        # What cannot run here, or fails already, is not tried again on each batch.
        self._broken = {layer.name for layer in layers if layer.not_run and not layer.not_run.is_harmless}
        results = self._pass(Pass(main, self._trains))
        tally = self._tally(results)
        found = [*self._found, *tally.measurements(), *self._read_main(results, MAIN_BATCH)]
        if self._trains:
            item = Pass(main, in_eval=True)
            results = self._pass(item)
            outputs = (each for each in self._values.further(results, len(main.frames), True) if each.values)
            found += [*self._read_main(results, item.name), *(replace(each, batch=item.name) for each in outputs)]
        del results
        plan = Plan(STEP, self._trains, main, self._labels, layers, self._computed, tally.variants())
        replay = self._replay
        run = plan.carry_out(self._further, found, self._job.scope)
        for item in plan.passes.values():
            if replay and item.name in replay.inspector.inspection.passes:
                replay.run(item, self._pass)
        updates = self._updates(feed.feeds(self._walk.extern, main)[-1]) if self._job.needs("update") else []
        if replay:
            return Build(Snapshot(), findings=replay.inspector.findings())
        run = replace(run, measurements=in_order_of_layers([*run.measurements, *updates], layers))
        return Build(Snapshot(layers, run=run), not_exercised=tuple(self._not_exercised))

    def _computed_layers(self, outputs: list[tuple[str, Any]]) -> set[str]:
        inputs = [tensor for name, tensor in outputs if name in self._walk.extern and tensor.dtype.is_floating]
        starts = [item.op for item in (*inputs, *tf.compat.v1.trainable_variables())]
        reached = graph.downstream(starts, not_past=_FORGETFUL + _COMPARISONS)
        return {name for name, tensor in outputs if tensor.dtype.is_floating and tensor.op in reached}

    def _omissions(self, tensors: list[tuple[str, Any]]) -> list[str]:
        steps = graph.downstream(item.op for item in tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.GLOBAL_STEP))
        has_schedule = self._trains and self._loaded.config.has("dynamic_learning_rate")
        reader = next((name for name, item in tensors if item.op in steps), "dynamic_learning_rate" * has_schedule)
        found = [omissions.other_steps(self._step, [reader])] if reader else []
        if stages := list(filter(self._loaded.config.has, ("pretrain", "get_network"))):
            found.append(omissions.other_epochs(stages))
        has_no_loss = self._trains and self._objective.total is None and not self._objective.failures
        return [*found, omissions.NO_LOSS] if has_no_loss else found

    def _want_losses(self) -> list[Hashable]:
        keys: list[Hashable] = []
        for (layer, subject), numbers in self._objective.losses.items():
            keys.append(("loss", subject, layer))
            self._run.want(keys[-1], [tf.reduce_sum(tf.cast(item, tf.float64)) for item in numbers.values()])
        for index, (_, draw) in enumerate(self._draws):
            keys.append(("draw", index))
            self._run.want(keys[-1], [draw.count] if draw.chances is None else [draw.count, draw.chances])
        # The engine runs these with each step. They update running statistics.
        for index, op in enumerate(tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS)):
            with graph.inside(getattr(op, "op", op)._control_flow_context), tf.control_dependencies([op]):
                keys.append(("state", index))
                done = tf.constant(0)
            self._run.want(keys[-1], [done])
        return keys

    def _want_gradients(self) -> tuple[dict[Hashable, Measurement], dict[Hashable, Reading]]:
        gradients: dict[Hashable, Measurement] = {}
        edges: dict[Hashable, Reading] = {}
        backward = self._backward
        if not backward or any(item.kind == "gradient" for item in self._objective.failures):
            return gradients, edges
        for (reader, name), gradient in reversed(backward.of_edges.items()):
            key = "backward", name, reader
            gradients[key] = Measurement(reader, "backward", name, not_run=NO_GRADIENT if gradient is None else None)
            if gradient is not None:
                edges[key] = self._values.reading(key, name, gradient)
        # The network may leave a trainable variable out of those that it trains.
        for name in (item.op.name for item in tf.compat.v1.trainable_variables() if item.op.name in self._owners):
            layer, gradient = self._owners[name], backward.of_variables.get(name)
            key = "gradient", name, layer
            gradients[key] = Measurement(layer, "gradient", name, not_run=NO_GRADIENT if gradient is None else None)
            if gradient is not None:
                self._run.want(key, [gradient])
        return gradients, edges

    def _pass(self, item: Pass, fed: Mapping[Any, Any] | None = None) -> Results:
        values = {**feed.feeds(self._walk.extern, item.batch)[0 if item.in_eval else -1], **(fed or {})}
        keys = {*(self._values.keys - self._broken), *self._losses, *(self._gradients if item.backward else ())}
        if item.batch.is_positive:
            self._run.variables.load(self._run.session, positive=True)
        (results,) = self._run.passes([{**values, self._run.draws.variant: VARIANTS.index(item.draws)}], keys)
        if item.batch.is_positive:
            self._run.variables.load(self._run.session)
        return results

    def _further(self, item: Pass) -> list[Measurement]:
        if item.in_eval and not feed.train_flags() and item.batch == self._latest[0]:
            outputs = (each for each in self._latest[1] if self._values.layers[each.layer].is_output)
            return [replace(each, batch=item.name) for each in outputs]
        results = self._pass(item)
        found = self._values.further(results, len(item.batch.frames), item.in_eval)
        self._latest = item.batch, tuple(found)
        if item.draws is not USUAL:
            found = [replace(each, kind="random") if each.values else each for each in found]
        found += [] if item.in_eval else self._read_losses(results)
        found += self._read_gradients(results, thins=True) if item.backward else []
        return [replace(each, batch=item.name) for each in found]

    def _read_main(self, results: Results, batch: str) -> list[Measurement]:
        moved = self._run.moved.items()
        state = (
            Measurement(self._owners[name], "state", name, values=fingerprint.of_variable(item)) for name, item in moved
        )
        gradients = self._read_gradients(results, thins=False) if batch == MAIN_BATCH else []
        return [replace(item, batch=batch) for item in (*self._read_losses(results), *gradients, *state)]

    def _read_losses(self, results: Results) -> Iterator[Measurement]:
        for (layer, subject), numbers in self._objective.losses.items():
            found = results["loss", subject, layer]
            if isinstance(found, NotRun):
                yield Measurement(layer, "loss", subject, not_run=found)
            else:
                yield Measurement(
                    layer, "loss", subject, numbers=fingerprint.single_numbers(dict(zip(numbers, found[0])))
                )

    def _read_gradients(self, results: Results, thins: bool) -> list[Measurement]:
        reasons = [found for key in self._gradients if isinstance(found := results.get(key), NotRun)]
        if serious := [reason for reason in reasons if not reason.is_harmless]:
            # All but one only say which other gradient they need.
            first = min(serious, key=lambda reason: reason.detail.startswith("it needs"))
            return [Measurement(STEP, "gradient", not_run=first)]
        measurements = []
        for key, item in self._gradients.items():
            if item.not_run:
                measurements.append(item)
            elif isinstance(arrays := results[key], list) and key in self._edges:
                layer = self._values.layers[item.subject] if thins else None
                measurements.append(replace(item, values=self._edges[key].further(results, layer)))
            elif isinstance(arrays, list):
                measurements.append(replace(item, values=fingerprint.of_variable(arrays[0][0])))
        return measurements

    def _tally(self, results: Results) -> Tally:
        tally = Tally()
        for index, (layer, draw) in enumerate(self._draws):
            steps = results["draw", index]
            count, *chances = numpy.sum(steps, 0, numpy.float64) if isinstance(steps, list) else [0]
            for total in chances:
                tally.add_chances(layer, float(total))
            # Dropout at a rate of 0 may as well draw nothing.
            if count and (not draw.choice or draw.choice.rate):
                tally.add_draw(layer, int(count))
                if draw.choice:
                    tally.add_choice(layer, int(count), draw.choice.rate, draw.is_branch)
        return tally

    def _updates(self, fed: dict[Any, Any]) -> list[Measurement]:
        try:
            return (
                self._update.measure(self._run, fed, self._loaded.config, self._job.epoch, self._step)
                if self._update
                else []
            )
        except failure.ConfigFailure as failed:
            error = failed.error
            reason = (
                reason_of(error) if isinstance(error, tf.errors.OpError) else NotRun("fails", failure.summary(error))
            )
            return [Measurement(STEP, "update", not_run=reason)]
