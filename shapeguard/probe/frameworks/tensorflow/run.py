"""Runs a graph, and returns the value of each wanted tensor, or else the reason why it cannot be computed."""

from __future__ import annotations

import re
from typing import Any, Collection, Dict, Hashable, List, Literal, Mapping, Sequence, Union

import numpy
import tensorflow as tf

from ... import failure
from ...numerics import seeded
from ...protocol.snapshot import NotRun, Seed
from . import draws, graph
from .variables import Owner, Variables

_MOST_FAILURES = 30

Results = Dict[Hashable, Union[List[List[Any]], NotRun]]
"""For each key, the tensors' values once for each time that they were computed."""


class Run:
    """Runs the default graph. Call `want` for all tensors, sources first, and then `passes`."""

    def __init__(
        self, owners: Mapping[Any, Owner], format: int, step: int, seeds: Mapping[str, Seed | None], float64: bool
    ) -> None:
        self._graph = tf.compat.v1.get_default_graph()
        ops = self._graph.get_operations()
        self.may_vary = draws.may_vary(ops)
        self.variables = Variables(owners, format, step, seeds)
        self.draws = draws.Draws(ops, format)
        self.moved: dict[str, Any] = {}
        """The differences of the variables that the last pass has changed, by name."""
        self._format, self._float64 = format, float64
        self._fetches: dict[Hashable, list[Any]] = {}
        self._taps: dict[Hashable, tuple[list[list[Any]], list[Any]]] = {}
        self._hidden: dict[Hashable, NotRun] = {}
        self._order: dict[Hashable, list[Any]] = {}
        self._session: Any = None

    @property
    def session(self) -> Any:
        """The session, which is opened on first use. The graph has to be complete by then."""
        if self._session is None:
            self._session = graph.session(self._float64)
            self.variables.load(self._session)
        return self._session

    def restart(self) -> None:
        """Close the session, so that the next pass starts afresh."""
        self.session.close()
        self._session = None

    def want(self, key: Hashable, tensors: Sequence[Any]) -> Any:
        """Ask for tensors, to be read in the loop or branch of the first. Return the enclosing loop, if any."""
        tensors = [self.draws.replaced.get(id(tensor), tensor) for tensor in tensors]
        context = graph.context_of(tensors[0])
        if not all(graph.reaches(tensors[0], tensor) for tensor in tensors):
            self._hidden[key] = NotRun("hidden", "it is inside a tf.function, or its lengths are in another loop")
            return None
        self._order[key] = tensors
        if context is None:
            self._fetches[key] = tensors
            return None
        readings = graph.tap(tensors, context)
        if readings is None:
            self._hidden[key] = NotRun("hidden", "its cond branch has no result to attach a read to")
        else:
            self._taps[key] = readings, _ends(context)
        return context.GetWhileContext()

    def passes(
        self, feeds: Sequence[dict[Any, Any]], keys: Collection[Hashable] | None = None, seed: int = 0
    ) -> list[Results]:
        """Return for each feed the results of these keys, or of all.

        After an op fails, the run is repeated without what depends on it.
        """
        wanted = [key for key in self._order if (keys is None or key in keys) and key not in self._hidden]
        not_run = dict(self._hidden)
        for _ in range(_MOST_FAILURES):
            seeded.reset_generators(seed)
            waiting = [key for key in wanted if key not in not_run]
            try:
                return [{**self._attempt(waiting, given), **not_run} for given in feeds]
            except (tf.errors.ResourceExhaustedError, tf.errors.InternalError) as error:
                raise MemoryError(error.message) from None
            except tf.errors.OpError as error:
                not_run.update(self._failures(error, waiting))
        rest = NotRun("unable", f"more than {_MOST_FAILURES} other layers fail")
        return [{**dict.fromkeys(wanted, rest), **not_run}]

    def _attempt(self, keys: list[Hashable], given: dict[Any, Any]) -> Results:
        fetches = {key: self._fetches[key] for key in keys if key in self._fetches}
        taps = {key: self._taps[key] for key in keys if key in self._taps}
        for readings, _ in self._taps.values():
            readings.clear()
        ends = list(dict.fromkeys(end for _, some in taps.values() for end in some))
        session = self.session
        try:
            values, _ = session.run((list(fetches.values()), ends), given)
        finally:
            # In format 1, a pass starts from the state that the one before has left.
            self.moved = self.variables.restore(session) if self._format > 1 else {}
        results: Results = {key: [list(map(numpy.asarray, arrays))] for key, arrays in zip(fetches, values)}
        idle = NotRun("idle", "its branch is not taken, or its loop makes no step")
        results.update({key: list(readings) or idle for key, (readings, _) in taps.items()})
        return results

    def _failures(self, error: Any, waiting: list[Hashable]) -> dict[Hashable, NotRun]:
        """Return the wanted tensors that depend on the failing op. The nearest one fails, and the others need it."""
        op = error.op or self._named_in(error.message)
        lost = graph.downstream([op]) if op is not None else None
        if lost is not None:
            ends = {key: tap[1] for key, tap in self._taps.items()}
            waiting = [key for key in waiting if any(t.op in lost for t in (*self._order[key], *ends.get(key, ())))]
        if not waiting:
            raise error
        first = self._nearest(op, waiting) if op is not None else waiting[0]
        found = dict.fromkeys(waiting, NotRun("unable", f"it needs {first[-1] if isinstance(first, tuple) else first}"))
        if op is not None and op in graph.stand_in_ops:
            return {**found, first: NotRun("unable", graph.stand_in_ops[op])}
        return {**found, first: reason_of(error, "unable" if op is None else "fails")}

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


def reason_of(error: Any, why: Literal["fails", "unable"] = "fails") -> NotRun:
    """Describe an op's error. If it lacks a kernel, the machine is unable, whatever `why` says."""
    # The error that this one replaced has the message without the pages of stack.
    message = getattr(error.__context__, "message", error.message).split("[[")[0].split("Registered devices")[0]
    # An op that calls Python adds a traceback to the exception. Its last frame says the most.
    message, _, stack = message.partition("Traceback (most recent call last):")
    for function, code in re.findall(r", line \d+, in (\S+)\n +(.*)", stack)[-1:]:
        message += f" in {function}: {code}"
    detail = failure.summary(failure.ProbeError(f"{type(error).__name__}: {message}"))
    lacks_kernel = isinstance(error, (tf.errors.NotFoundError, tf.errors.UnimplementedError)) or "OpKernel" in detail
    return NotRun("unable" if lacks_kernel else why, detail)


def _ends(context: Any) -> list[Any]:
    """Return what to fetch so that a loop runs, even if nothing reads its result."""
    while context.outer_context is not None:
        context = context.outer_context
    return list(context.loop_exits[:1]) if context.IsWhileContext() else []
