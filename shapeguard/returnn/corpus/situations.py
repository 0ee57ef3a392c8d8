"""The situations in which layers go wrong. Each puts a sample into a network, with a layer `x` as its input."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shapeguard.core.case import Mode
from shapeguard.returnn.configtext import render

Net = dict[str, dict[str, Any]]

NEWEST_BEHAVIOR_VERSION = 30
_FRAMES = {"dim": 8}
_LABELS = {"dim": 5, "sparse": True}
_DIMS = {
    "OLD_TIME": "DimensionTag(kind=DimensionTag.Types.Spatial, description='old-time', dimension=None)",
    "NEW_TIME": "DimensionTag(kind=DimensionTag.Types.Spatial, description='new-time', dimension=None)",
    "TWO": "DimensionTag(kind=DimensionTag.Types.Spatial, description='two', dimension=2)",
    "THREE": "DimensionTag(kind=DimensionTag.Types.Spatial, description='three', dimension=3)",
    "EIGHT": "DimensionTag(kind=DimensionTag.Types.Feature, description='eight', dimension=8)",
    "FOUR": "DimensionTag(kind=DimensionTag.Types.Feature, description='four', dimension=4)",
}


def _direct(layers: Net) -> Net:
    return {"x": {"class": "copy", "from": "data"}, **layers}


def _in_loop(layers: Net) -> Net:
    unit = {"x": {"class": "copy", "from": "data:source"}, **layers, "output": {"class": "copy", "from": "x"}}
    return {"output": {"class": "rec", "from": "data", "optimize_move_layers_out": False, "unit": unit}}


def _attending(layers: Net) -> Net:
    """Put the layers into a loop over the labels, where `x` has the frames' time axis, as attention energies do."""
    unit: Net = {
        "output": {"class": "linear", "from": "data:source", "activation": None, "n_out": 8},
        "x": {"class": "combine", "kind": "add", "from": ["base:data", "output"]},
    }
    loop = {"class": "rec", "from": "data:classes", "optimize_move_layers_out": False}
    return {"output": {**loop, "unit": {**unit, **layers}}}


def _decoder(layers: Net) -> Net:
    unit: Net = {
        "x": {"class": "linear", "from": "prev:output", "activation": None, "n_out": 8},
        "prob": {"class": "softmax", "from": "x", "target": "classes"},
        "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 3, "initial_output": 0},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    loop = {"class": "rec", "from": [], "target": "classes", "max_seq_len": 4, "optimize_move_layers_out": False}
    return {"output": {**loop, "unit": {**unit, **layers}}}


def _after_search(layers: Net) -> Net:
    return {**_decoder({}), "x": {"class": "linear", "from": "output", "activation": None, "n_out": 8}, **layers}


@dataclass(frozen=True)
class Situation:
    data: dict[str, Any]
    network: Callable[[Net], Net] = _direct
    mode: Mode = "train"
    behavior_version: int | None = None

    def config(self, layers: Net, **settings: Any) -> str:
        values: dict[str, Any] = {
            **settings,
            "extern_data": {"data": self.data, "classes": _LABELS},
            "network": self.network(layers),
        }
        if self.behavior_version:
            values = {"behavior_version": self.behavior_version, **values}
        words = set(re.findall(r"\w+", repr(layers)))
        used = sorted(_DIMS.keys() & words)
        imported = sorted({"Data"} & words | ({"DimensionTag"} if used else set()))
        definitions = [f"from returnn.tf.util.data import {name}" for name in imported]
        return render(values, definitions=definitions + [f"{name} = {_DIMS[name]}" for name in used])


SITUATIONS = {
    "plain": Situation(_FRAMES),
    "versioned": Situation(_FRAMES, behavior_version=NEWEST_BEHAVIOR_VERSION),
    "time_major": Situation({**_FRAMES, "batch_dim_axis": 1, "time_dim_axis": 0}),
    "feature_major": Situation({**_FRAMES, "shape": (8, None), "time_dim_axis": 2, "feature_dim_axis": 1}),
    "sparse": Situation({**_FRAMES, "sparse": True}),
    "two_dynamic": Situation({**_FRAMES, "shape": (None, None, 8)}),
    "loop": Situation(_FRAMES, _in_loop),
    "attention": Situation(_FRAMES, _attending),
    "beam": Situation(_FRAMES, _after_search, "search"),
    "beam_loop": Situation(_FRAMES, _decoder, "search"),
}
