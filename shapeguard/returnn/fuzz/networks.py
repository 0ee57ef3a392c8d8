"""Draws networks with Hypothesis: an input's layout, a chain of layers on it, and where that chain sits."""

import random
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import hypothesis
from hypothesis import strategies

from shapeguard.core.case import Mode
from shapeguard.returnn.corpus.layers import SAMPLES
from shapeguard.returnn.corpus.situations import NEWEST_BEHAVIOR_VERSION, SITUATIONS, Net, Situation
from shapeguard.returnn.fuzz.rules import RULES, SOURCE, Pick, Step, TensorForm

CLASSES = sorted({*RULES, *(sample.layer_class for sample in SAMPLES)})
"""A class without a rule is drawn from its samples in the built-in corpus."""
_NESTED_HAS_TIME = {"loop": False, "attention": True, "beam": True, "beam_loop": False}
"""The situations with a loop or a search, each with whether its input has a time axis."""


_ROUND = 50


class Network(NamedTuple):
    text: str
    mode: Mode


def rounds(
    seed: int, limit: int | None, only: Sequence[str], favoured: Sequence[str], scratch: Path
) -> Iterator[list[Network]]:
    """Yield lists of new networks, until there are `limit` of them or the generator only repeats itself."""
    seen: set[Network] = set()
    while limit is None or len(seen) < limit:
        drawn = generate(seed * 1_000_003 + len(seen), _ROUND, only, favoured, scratch)
        fresh = [item for item in drawn if item not in seen][: limit and limit - len(seen)]
        if not fresh:
            return
        seen.update(fresh)
        yield fresh


def generate(seed: int, count: int, only: Sequence[str], favoured: Sequence[str], scratch: Path) -> list[Network]:
    """Return up to `count` networks. Each ends in a class of `only`, or else half of them in a `favoured` one."""
    hypothesis.configuration.set_hypothesis_home_dir(scratch)
    found: dict[Network, None] = {}
    # Hypothesis prefers what comes first in a list.
    only, favoured, common, every = (
        random.Random(seed).sample(names, len(names)) for names in (only, favoured, sorted(RULES), CLASSES)
    )
    pools = [only] if only else [favoured or common, common, favoured or common, every]

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=8 * count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.data())
    def collect(data: strategies.DataObject) -> None:
        found[_network(lambda choices: data.draw(strategies.sampled_from(choices)), pools)] = None

    with warnings.catch_warnings(action="ignore"):
        collect()
    # Hypothesis starts simple, and follows an example with variations of it. An even spread has the most variety.
    return list(found)[:: max(len(found) // count, 1)][:count]


def _network(pick: Pick, pools: Sequence[Sequence[str]]) -> Network:
    layer_class = pick(pick(pools))
    samples = [sample for sample in SAMPLES if sample.layer_class == layer_class]
    if layer_class not in RULES or (samples and pick(range(8)) == 7):
        sample = pick(samples)
        situation = SITUATIONS[pick(sample.situations)]
        return Network(situation.config(sample.layers), situation.mode)
    situation, form = _situation(pick)
    layers = _chain(pick, form, layer_class)
    if not layers:
        # Every rule accepts this input.
        situation = SITUATIONS["plain"]
        layers = {"layer": _step(pick, TensorForm(8), layer_class, "x")[0] | {"is_output_layer": True}}
    return Network(situation.config(_in_subnetwork(layers) if pick(range(8)) == 7 else layers), situation.mode)


def _situation(pick: Pick) -> tuple[Situation, TensorForm]:
    version = NEWEST_BEHAVIOR_VERSION if pick(range(8)) == 7 else None
    if pick(range(4)) == 3:
        name = pick(sorted(_NESTED_HAS_TIME))
        return replace(SITUATIONS[name], behavior_version=version), TensorForm(8, time=_NESTED_HAS_TIME[name])
    size = pick((1, 4, 6, 8, 12))
    further: tuple[int | None, ...] = pick([(), (), (), (), (5,), (None,)])
    if not further and pick(range(8)) == 7:
        return Situation({"dim": size, "sparse": True}, behavior_version=version), TensorForm(size, sparse=True)
    axes = ["B", "T", *further, "F"]
    axes = pick([axes, axes, ["T", "B", *axes[2:]], ["B", "F", *axes[1:-1]]])
    data = {
        "dim": size,
        "shape": tuple({"T": None, "F": size}.get(axis, axis) for axis in axes if axis != "B"),  # type: ignore[arg-type]
        **{f"{role}_dim_axis": axes.index(role[0].upper()) for role in ("batch", "time", "feature")},
    }
    return Situation(data, behavior_version=version), TensorForm(size, further=further)


def _chain(pick: Pick, form: TensorForm, last_class: str) -> Net | None:
    """Draw a chain of layers. Return None if `last_class` does not accept what the others give."""
    layers: Net = {}
    source = "x"
    for layer_class in [*[None] * pick((0, 0, 1, 2)), last_class]:
        fitting = [name for name, (fits, _) in sorted(RULES.items()) if fits(form)]
        if form.last or (layer_class and layer_class not in fitting):
            return None
        chosen = layer_class or pick(fitting)
        name = f"{chosen}{len(layers)}"
        layers[name], form = _step(pick, form, chosen, source)
        source = name
    layers[source]["is_output_layer"] = True
    return layers


def _step(pick: Pick, form: TensorForm, layer_class: str, source: str) -> Step:
    options, form = RULES[layer_class][1](pick, form)
    sources = [source if name == SOURCE else name for name in options.get("from", [SOURCE])]
    return {"class": layer_class, **options, "from": sources}, form


def _in_subnetwork(layers: Net) -> Net:
    *inner, last = layers
    net = {"x": {"class": "copy", "from": "data"}, **{name: layers[name] for name in inner}, "output": layers[last]}
    return {"block": {"class": "subnetwork", "from": "x", "subnetwork": net, "is_output_layer": True}}
