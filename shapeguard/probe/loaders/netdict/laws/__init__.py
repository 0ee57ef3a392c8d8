"""Tries the laws on each layer of a built network. docs/laws.md states them."""

from __future__ import annotations

from typing import Any, Callable

from ...returnn.trials import NotTried, Trial
from .. import values as running
from ..walk import Walk
from . import declared, rebuilt, search
from .rebuilder import Workshop


def try_all(walk: Walk, values: bool) -> list[dict[str, Any]]:
    """Variants of a layer can merge dims of the real network, so all that only looks comes first."""
    layers = {name: layer for name, layer in walk.layers.items() if layer.kwargs and layer.layer_class}
    trials: dict[tuple[str, str], Trial] = {}

    def attempt(name: str, law: str, function: Callable[..., Trial], *args: Any) -> None:
        try:
            trials[name, law] = function(*args)
        except NotTried as reason:
            trials[name, law] = Trial("not_tried", str(reason))

    for name, layer in layers.items():
        attempt(name, "beam", search.beam, layer)
        attempt(name, "batch", search.batch, layer)
    for name, layer in layers.items():
        attempt(name, "declared_output", declared.output, layer, walk.layers.get(name.rpartition("/")[0]))
    workshops = {name: Workshop(layer) for name, layer in layers.items()}
    for law in (rebuilt.axis_order, rebuilt.unrelated_dims, rebuilt.out_type):
        for name, workshop in workshops.items():
            attempt(name, law.__name__, law, workshop)
    if values:
        _run(walk, workshops, trials)
    return [trial.record(name, walk.layers[name].layer_class, law) for (name, law), trial in trials.items()]


def _run(walk: Walk, workshops: dict[str, Workshop], trials: dict[tuple[str, str], Trial]) -> None:
    """Settle with numbers what holds so far."""
    holding = [(name, law) for (name, law), trial in trials.items() if trial.outcome == "holds"]
    variants = {name: trials[name, law].variants for name, law in holding if law == "axis_order"}
    run = running.start(walk, [(name, item.layer) for name, items in variants.items() for item in items])
    real = {}
    for name, layer in walk.layers.items():
        if layer.output.placeholder is not None:
            real[name] = running.Reading(run, name, layer.output, [""] * layer.output.batch_ndim)
    readings = {
        name: [
            running.Reading(run, f"{name} on {item.given}#{index}", item.layer.output, item.axis_keys)
            for index, item in enumerate(items)
        ]
        for name, items in variants.items()
    }
    passes = run.passes()
    for name, law in holding:
        if law == "declared_output":
            trials[name, law] = declared.at_run_time(
                walk.data(name), real[name].arrays(passes) if name in real else None
            )
        elif law == "axis_order":
            prints = [reading.fingerprint(passes) for reading in readings[name]]
            trials[name, law] = rebuilt.numbers(workshops[name], variants[name], prints, run.may_vary)
