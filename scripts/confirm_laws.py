"""Confirm what `shapeguard check` finds on the built-in corpus, each finding with a minimal config of its own.

    shapeguard check builtin:layers --rev REV --format json > found.json
    python scripts/confirm_laws.py found.json REV OUT

For each law and layer class, a sample is written to OUT with the offending input as its extern data, or with the wrong
size as an option. It is built like any config, not as `check` does it, and must fail or give the wrong output.
"""

import argparse
import contextlib
import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shapeguard.commands.session import Session
from shapeguard.core.case import BUILTIN
from shapeguard.probe.protocol.messages import Build
from shapeguard.returnn.corpus.layers import SAMPLES
from shapeguard.returnn.corpus.sample import Sample
from shapeguard.returnn.corpus.situations import SITUATIONS, Net, Situation
from shapeguard.settings.options import Options

FURTHER, WRONG_SIZE = 11, 23
AGREES = (
    "source(0) if (lambda layer: layer.output.get_time_dim_tag() == layer.get_out_data_from_opts("
    "**{key: item for key, item in layer.kwargs.items() if key != 'output'}).get_time_dim_tag())(self.sources[0]) "
    "else 1/0"
)


def laid_out(situation: Situation, layers: Net, axes: list[str], roles: tuple[str, ...]) -> str:
    sizes = {"B": None, "T": None, "?": None, "F": 8, "further": FURTHER}
    data = {**situation.data, "shape": tuple(sizes[axis] for axis in axes if axis != "B")}
    data.update({f"{role}_dim_axis": axes.index(role[0].upper()) for role in roles if role[0].upper() in axes})
    if "fixed" in layers:
        shape = [{"B": 3, "T": 17}.get(axis, sizes[axis]) for axis in axes]
        layers = {**layers, "fixed": {**layers["fixed"], "eval": f"tf.ensure_shape(source(0), {shape})"}}
    return dataclasses.replace(situation, data=data).config(layers)


def with_layer_in_front(layers: Net, name: str, options: dict[str, Any], own: bool) -> Net:
    """Make the layer read its source, or else each of its other inputs, through one more layer."""
    layer, more = dict(layers[name]), {}
    for key, value in layers[name].items():
        if isinstance(value, str) and (key == "from" if own else key not in ("class", "from") and value in layers):
            layer[key], more[f"altered_{key}"] = f"altered_{key}", {**options, "from": value}
    return {**layers, **more, name: layer}


def trials(law: str, sample: Sample, place: str, name: str) -> Iterator[str]:
    """Yield configs, of which one should show the violation."""
    situation, layers = SITUATIONS[place], sample.layers
    axes = {"two_dynamic": ["B", "T", "?", "F"], "feature_major": ["B", "F", "T"], "sparse": ["B", "T"]}.get(
        place, ["B", "T", "F"]
    )
    roles = ("batch", "time", "feature")
    if law == "axis_order":
        for first, second in (("B", "F"), ("B", "T"), ("T", "dim:4")):
            yield situation.config(
                with_layer_in_front(layers, name, {"class": "swap_axes", "axis1": first, "axis2": second}, True)
            )
        for order in (axes[::-1], ["B", axes[-1], *axes[1:-1]]):
            yield from (laid_out(situation, layers, order, named) for named in (roles, roles[:2]))
    elif law == "unrelated_dims":
        at = len(axes) - (axes[-1] == "F")
        for further in ("further", "?"):
            yield laid_out(situation, layers, [*axes[:at], further, *axes[at:]], roles)
        wider = with_layer_in_front(layers, name, {"class": "expand_dims", "axis": "spatial", "dim": FURTHER}, False)
        yield laid_out(situation, wider, [*axes[:at], "further", *axes[at:]], roles)
    elif law == "out_type":
        for option in ({"n_out": WRONG_SIZE}, {"out_type": {"dim": WRONG_SIZE}}):
            yield situation.config({**layers, name: {**layers[name], **option}})
    elif law == "declared_output":
        yield situation.config({**layers, name: {key: item for key, item in layers[name].items() if key != "output"}})
        yield situation.config(
            {**layers, "agrees": {"class": "eval", "from": name, "eval": AGREES, "is_output_layer": True}}
        )
    else:
        yield situation.config(layers)


def facets(build: Build, name: str) -> tuple[list[str], list[str | None]]:
    """Return a layer's dims, and which of them are its time and feature dims."""
    layers = {layer.name: layer for layer in build.snapshot.layers}
    layer, data = layers[name], layers["data:data"]
    time = data.axes[data.time_axis or 0]
    dims = ["B" if axis.is_batch else "T" if axis == time else str(axis.size) for axis in layer.axes]
    return sorted(dims), [None if axis is None else dims[axis] for axis in (layer.time_axis, layer.feature_axis)]


def shows(law: str, name: str, usual: Build, trial: Build) -> bool:
    if failure := trial.snapshot.failure:
        return law != "out_type" and failure.layer in (name, "agrees" * ("ZeroDivision" in failure.error))
    before, after = facets(usual, name), facets(trial, name)
    if law == "unrelated_dims":
        has_further = any(axis.size == FURTHER for layer in trial.snapshot.layers for axis in layer.axes)
        return has_further and after[0] != sorted([*before[0], str(FURTHER)])
    if law in ("beam", "batch"):
        layers = {layer.name: layer for layer in trial.snapshot.layers}
        return bool(getattr(layers[name], law) != getattr(layers[layers[name].sources[0]], law))
    return before == after if law == "out_type" else law == "axis_order" and before != after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("found", type=Path)
    parser.add_argument("rev")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    samples = {BUILTIN + item.config_name(name): (item, name) for item in SAMPLES for name in item.situations}
    findings: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for item in json.loads(args.found.read_text())["violations"]:
        # What an `eval` layer does is up to its string, and not to RETURNN.
        own = samples[item["config"]][0].layers if item["config"] in samples else {}
        if item["layer"].removeprefix("output/") in own and item["layer_class"] != "eval":
            findings[item["law"], item["layer_class"]].append(item)
    args.out.mkdir(parents=True, exist_ok=True)
    lists: dict[tuple[str, bool], list[str]] = defaultdict(list)
    with contextlib.closing(Session(Options())) as session:
        revision = session.resolver.resolve(args.rev)

        def confirmed(law: str, item: Any, path: Path) -> bool:
            (case,) = session.corpus([item["config"]]).cases
            usual = session.build(revision, [case])[case]
            assert isinstance(usual, Build)
            for text in trials(law, *samples[item["config"]], item["layer"].removeprefix("output/")):
                path.write_text(text)
                session.runner.forget()
                trial = dataclasses.replace(case, config=dataclasses.replace(case.config, path=path.absolute()))
                outcome = session.build(revision, [trial])[trial]
                if isinstance(outcome, Build) and shows(law, item["layer"], usual, outcome):
                    return True
            path.unlink()
            return False

        for (law, layer_class), items in sorted(findings.items()):
            path = args.out / f"{law}.{layer_class}.config"
            lists[law, any(confirmed(law, item, path) for item in items)].append(layer_class)
    for (law, is_confirmed), classes in sorted(lists.items()):
        print(f"{law}, {'confirmed' if is_confirmed else 'NOT confirmed'} ({len(classes)}): {', '.join(classes)}")


if __name__ == "__main__":
    main()
