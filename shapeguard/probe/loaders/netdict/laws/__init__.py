"""Tests each built layer for laws, such as not depending on the order of its axes. docs/laws.md lists them."""

from __future__ import annotations

from dataclasses import replace

from ....numerics.batches import Batch
from ....protocol.messages import Trial
from ...returnn.trials import attempt
from ..feed import feeds
from ..values import Reading, start
from ..walk import Walk
from . import declared, rebuilt, search
from .rebuilder import LayerRebuilder


def try_all(walk: Walk, batch: Batch | None) -> tuple[Trial, ...]:
    """Return the trials. With a `batch`, the network is run too."""
    layers = {name: layer for name, layer in walk.layers.items() if layer.kwargs and layer.layer_class}
    trials: dict[tuple[str, str], Trial] = {}
    # Rebuilding a layer can merge dims of the real network, so the laws that only inspect it come first.
    for name, layer in layers.items():
        trials[name, "beam"] = attempt(search.beam, layer)
        trials[name, "batch"] = attempt(search.batch, layer)
    for name, layer in layers.items():
        trials[name, "declared_output"] = attempt(declared.output, layer, walk.layers.get(name.rpartition("/")[0]))
    rebuilders = {name: LayerRebuilder(layer) for name, layer in layers.items()}
    for law in (rebuilt.axis_order, rebuilt.unrelated_dims, rebuilt.out_type):
        for name, rebuilder in rebuilders.items():
            trials[name, law.__name__] = attempt(law, rebuilder)
    if batch:
        _try_with_values(walk, batch, rebuilders, trials)
    return tuple(
        replace(trial, layer=name, layer_class=layers[name].layer_class, law=law)
        for (name, law), trial in trials.items()
    )


def _try_with_values(
    walk: Walk, batch: Batch, rebuilders: dict[str, LayerRebuilder], trials: dict[tuple[str, str], Trial]
) -> None:
    """Run the network, and replace the trials that hold for the shapes."""
    holding = [(name, law) for (name, law), trial in trials.items() if trial.outcome == "holds"]
    variants = {name: rebuilders[name].permutations for name, law in holding if law == "axis_order"}
    run = start(walk, 1, 0, variants=[(name, item.layer) for name, items in variants.items() for item in items])
    real = {
        name: Reading(run, name, layer.output, [""] * layer.output.batch_ndim)
        for name, layer in walk.layers.items()
        if layer.output.placeholder is not None
    }
    readings = {
        name: [
            Reading(run, f"{name} on {item.given}#{index}", item.layer.output, item.axis_keys)
            for index, item in enumerate(items)
        ]
        for name, items in variants.items()
    }
    passes = run.passes(feeds(walk.extern, batch))
    for name, law in holding:
        if law == "declared_output":
            arrays = real[name].arrays(passes) if name in real else None
            trials[name, law] = declared.at_run_time(walk.data(name), arrays)
        elif law == "axis_order":
            fingerprints = [reading.fingerprint(passes) for reading in readings[name]]
            trials[name, law] = rebuilt.axis_order_with_values(rebuilders[name], fingerprints, run.may_vary)
