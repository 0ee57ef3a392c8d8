"""Runs a graph, and returns the value of each wanted tensor, or else the reason why it cannot be computed."""

from __future__ import annotations

import re
from typing import Any, Dict, Hashable, List, Mapping, Sequence, Union

import numpy
import tensorflow as tf

from ... import failure
from ...numerics import seeded
from ...protocol.snapshot import NotRun
from ...tracking import footprint
from . import graph
from .variables import Owner, Variables

_MOST_FAILURES = 30

Results = Dict[Hashable, Union[List[List[Any]], NotRun]]
"""For each key, the tensors' values once for each time that they were computed."""


class Run:
    """Runs the default graph once for each feed. Call `want` for all tensors, sources first, and then `passes`."""

    def __init__(self, feeds: Sequence[dict[Any, Any]], owners: Mapping[Any, Owner]) -> None:
        self._graph = tf.compat.v1.get_default_graph()
        ops = self._graph.get_operations()
        self.may_vary = graph.may_vary(ops)
        if self.may_vary:
            # TensorFlow runs Python code in threads of its own.
            footprint.mark_incomplete()
        self.variables = Variables(owners)
        self._feeds = feeds
        self._replaced = graph.fix_draws(ops)
        self._fetches: dict[Hashable, list[Any]] = {}
        self._taps: dict[Hashable, tuple[list[list[Any]], list[Any]]] = {}
        self._not_run: dict[Hashable, NotRun] = {}
        self._order: dict[Hashable, list[Any]] = {}

    def want(self, key: Hashable, tensors: Sequence[Any]) -> Any:
        """Ask for tensors, to be read in the loop or branch of the first. Return the enclosing loop, if any."""
        tensors = [self._replaced.get(id(tensor), tensor) for tensor in tensors]
        context = graph.context_of(tensors[0])
        if not all(graph.reaches(tensors[0], tensor) for tensor in tensors):
            self._not_run[key] = NotRun("hidden", "it is inside a tf.function, or its lengths are in another loop")
            return None
        self._order[key] = tensors
        if context is None:
            self._fetches[key] = tensors
            return None
        readings = graph.tap(tensors, context)
        if readings is None:
            self._not_run[key] = NotRun("hidden", "its cond branch has no result to attach a read to")
        else:
            self._taps[key] = readings, _ends(context)
        return context.GetWhileContext()

    def passes(self, seed: int = 0) -> list[Results]:
        """Return the results for each feed. After an op fails, the run is repeated without what depends on it."""
        options = tf.compat.v1.ConfigProto(
            inter_op_parallelism_threads=1, intra_op_parallelism_threads=1, allow_soft_placement=True
        )
        options.graph_options.rewrite_options.disable_meta_optimizer = True
        options.graph_options.optimizer_options.opt_level = -1
        # An op that has no kernel for the CPU then fails only what needs it.
        options.graph_options.place_pruned_graph = True
        with tf.compat.v1.Session(config=options) as session:
            self.variables.load(session)
            for _ in range(_MOST_FAILURES):
                seeded.reset_generators(seed)
                try:
                    return [{**self._attempt(session, given), **self._not_run} for given in self._feeds]
                except (tf.errors.ResourceExhaustedError, tf.errors.InternalError) as error:
                    raise MemoryError(error.message) from None
                except tf.errors.OpError as error:
                    self._mark_failure(error)
        rest = NotRun("unable", f"more than {_MOST_FAILURES} other layers fail")
        return [{**dict.fromkeys(self._order, rest), **self._not_run}]

    def _attempt(self, session: Any, given: dict[Any, Any]) -> Results:
        fetches = {key: tensors for key, tensors in self._fetches.items() if key not in self._not_run}
        taps = {key: tap for key, tap in self._taps.items() if key not in self._not_run}
        for readings, _ in self._taps.values():
            readings.clear()
        ends = list({end for _, some in taps.values() for end in some})
        values, _ = session.run((list(fetches.values()), ends), given)
        results: Results = {key: [list(map(numpy.asarray, arrays))] for key, arrays in zip(fetches, values)}
        idle = NotRun("idle", "its branch is not taken, or its loop makes no step")
        results.update({key: list(readings) or idle for key, (readings, _) in taps.items()})
        return results

    def _mark_failure(self, error: Any) -> None:
        """Mark the wanted tensors that depend on the failing op. The nearest one fails, and the others need it."""
        op = error.op or self._named_in(error.message)
        lost = graph.downstream([op]) if op is not None else None
        waiting = [key for key in self._order if key not in self._not_run]
        if lost is not None:
            ends = {key: tap[1] for key, tap in self._taps.items()}
            waiting = [key for key in waiting if any(t.op in lost for t in (*self._order[key], *ends.get(key, ())))]
        if not waiting:
            raise error
        first = self._nearest(op, waiting) if op is not None else waiting[0]
        for key in waiting:
            self._not_run[key] = NotRun("unable", f"it needs {first}")
        if op is not None and op in graph.stand_in_ops:
            self._not_run[first] = NotRun("unable", graph.stand_in_ops[op])
        else:
            # The error that this one replaced has the message without the pages of stack.
            message = getattr(error.__context__, "message", error.message).split("[[")[0].split("Registered devices")[0]
            detail = failure.summary(failure.ProbeError(f"{type(error).__name__}: {message}"[:200]))
            lacks_kernel = (
                isinstance(error, (tf.errors.NotFoundError, tf.errors.UnimplementedError)) or "OpKernel" in detail
            )
            self._not_run[first] = NotRun("unable" if lacks_kernel or op is None else "fails", detail)

    def _named_in(self, message: str) -> Any:
        names = re.findall(r"\{\{node (\S+?)\}\}", message)
        return next((op for op in self._graph.get_operations() if op.name in names), None)

    def _nearest(self, op: Any, keys: list[Hashable]) -> Hashable:
        """Return the key whose tensor is nearest to the op. The ops of a loop all depend on each other."""
        level, seen = {op}, {op}
        while level:
            found = [key for key in keys if any(tensor.op in level for tensor in self._order[key])]
            if found:
                return found[0]
            level = {reader for item in level for reader in graph.readers(item)} - seen
            seen |= level
        return keys[0]


def _ends(context: Any) -> list[Any]:
    """Return what to fetch so that a loop runs, even if nothing reads its result."""
    while context.outer_context is not None:
        context = context.outer_context
    return list(context.loop_exits[:1]) if context.IsWhileContext() else []
