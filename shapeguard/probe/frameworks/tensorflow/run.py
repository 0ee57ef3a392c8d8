"""Gets as many tensors out of a graph as will come, and says why the others do not."""

from __future__ import annotations

import random
import re
from dataclasses import dataclass
from typing import Any, Dict, Hashable, List, Mapping, Sequence, Union

import numpy
import tensorflow as tf

from ... import failure
from ...loaders.netdict import feed
from ...loaders.netdict.standins import native_ops
from ...tracking import footprint
from . import graph

_MOST_FAILURES = 30


@dataclass(frozen=True)
class NotRun:
    why: str
    """As in the host's `snapshot.NotRun`."""
    detail: str


Results = Dict[Hashable, Union[List[List[Any]], NotRun]]
"""For each key, the tensors' values once for each time that they were computed."""


class Run:
    """Call `want` for all tensors, sources first, and then `passes`."""

    def __init__(self, extern: Mapping[str, Any], owners: Mapping[Any, tuple[str, Any]]) -> None:
        self._graph = tf.compat.v1.get_default_graph()
        ops = self._graph.get_operations()
        self.may_vary = graph.may_vary(ops)
        if self.may_vary:
            # TensorFlow runs Python code in threads of its own.
            footprint.doubt()
        self.parameters = feed.Parameters(owners)
        self._feed = feed.inputs(extern, ops)
        self._replaced = graph.fix_draws(ops)
        self._fetches: dict[Hashable, list[Any]] = {}
        self._taps: dict[Hashable, tuple[list[list[Any]], list[Any]]] = {}
        self._troubles: dict[Hashable, NotRun] = {}
        self._order: dict[Hashable, list[Any]] = {}

    def want(self, key: Hashable, tensors: Sequence[Any]) -> Any:
        """The first tensor decides where they are read. Returns the loop that it lies in, if any."""
        tensors = [self._replaced.get(id(tensor), tensor) for tensor in tensors]
        context = graph.context_of(tensors[0])
        if not all(graph.reaches(tensors[0], tensor) for tensor in tensors):
            self._troubles[key] = NotRun("hidden", "it lies in a function, or has its lengths in another loop")
            return None
        self._order[key] = tensors
        if context is None:
            self._fetches[key] = tensors
            return None
        readings = graph.tap(tensors, context)
        if readings is None:
            self._troubles[key] = NotRun("hidden", "its branch computes nothing else")
        else:
            self._taps[key] = readings, _ends(context)
        return context.GetWhileContext()

    def passes(self, seed: int = 0) -> list[Results]:
        """A graph for training also scores the dev set, so it runs with its train flag off, and then on."""
        flags = [item for item in self._feed if item.op.name.endswith("train_flag") and item.consumers()]
        feeds = [self._feed, *[{**self._feed, **dict.fromkeys(flags, True)}] * bool(flags)]
        options = tf.compat.v1.ConfigProto(
            inter_op_parallelism_threads=1, intra_op_parallelism_threads=1, allow_soft_placement=True
        )
        options.graph_options.rewrite_options.disable_meta_optimizer = True
        options.graph_options.optimizer_options.opt_level = -1
        # An op that has no kernel for the CPU then fails only what needs it.
        options.graph_options.place_pruned_graph = True
        with tf.compat.v1.Session(config=options) as session:
            self.parameters.load(session)
            for _ in range(_MOST_FAILURES):
                numpy.random.seed(seed)
                random.seed(seed)
                try:
                    return [{**self._attempt(session, given), **self._troubles} for given in feeds]
                except (tf.errors.ResourceExhaustedError, tf.errors.InternalError) as error:
                    raise MemoryError(error.message) from None
                except tf.errors.OpError as error:
                    self._blame(error)
        rest = NotRun("unable", f"more than {_MOST_FAILURES} other layers fail")
        return [{**dict.fromkeys(self._order, rest), **self._troubles}]

    def _attempt(self, session: Any, given: dict[Any, Any]) -> Results:
        fetches = {key: tensors for key, tensors in self._fetches.items() if key not in self._troubles}
        taps = {key: tap for key, tap in self._taps.items() if key not in self._troubles}
        for readings, _ in self._taps.values():
            readings.clear()
        ends = list({end for _, some in taps.values() for end in some})
        values, _ = session.run((list(fetches.values()), ends), given)
        results: Results = {key: [list(map(numpy.asarray, arrays))] for key, arrays in zip(fetches, values)}
        idle = NotRun("idle", "its branch is not taken, or its loop makes no step")
        results.update({key: list(readings) or idle for key, (readings, _) in taps.items()})
        return results

    def _blame(self, error: Any) -> None:
        """The first of the wanted tensors that hangs on the failing op is its layer. The others need that one."""
        op = error.op or self._named_in(error.message)
        lost = graph.downstream([op]) if op is not None else None
        waiting = [key for key in self._order if key not in self._troubles]
        if lost is not None:
            ends = {key: tap[1] for key, tap in self._taps.items()}
            waiting = [key for key in waiting if any(t.op in lost for t in (*self._order[key], *ends.get(key, ())))]
        if not waiting:
            raise error
        first = self._nearest(op, waiting) if op is not None else waiting[0]
        for key in waiting:
            self._troubles[key] = NotRun("unable", f"it needs {first}")
        if op is not None and op in native_ops.placeholders:
            self._troubles[first] = NotRun("unable", native_ops.placeholders[op])
        else:
            # The error that this one replaced has the message without the pages of stack.
            message = getattr(error.__context__, "message", error.message).split("[[")[0].split("Registered devices")[0]
            detail = failure.summary(failure.Explained(f"{type(error).__name__}: {message}"[:200]), [])
            lacking = isinstance(error, (tf.errors.NotFoundError, tf.errors.UnimplementedError)) or "OpKernel" in detail
            self._troubles[first] = NotRun("unable" if lacking or op is None else "fails", detail)

    def _named_in(self, message: str) -> Any:
        names = re.findall(r"\{\{node (\S+?)\}\}", message)
        return next((op for op in self._graph.get_operations() if op.name in names), None)

    def _nearest(self, op: Any, keys: list[Hashable]) -> Hashable:
        """In a loop all hangs on all, so the way from the op decides, and the order only among equals."""
        level, seen = {op}, {op}
        while level:
            found = [key for key in keys if any(tensor.op in level for tensor in self._order[key])]
            if found:
                return found[0]
            level = {reader for item in level for reader in graph.readers(item)} - seen
            seen |= level
        return keys[0]


def _ends(context: Any) -> list[Any]:
    """What to fetch so that a loop runs, also if nothing reads its result."""
    while context.outer_context is not None:
        context = context.outer_context
    return list(context.loop_exits[:1]) if context.IsWhileContext() else []
