"""Confirm what `shapeguard check` finds on the built-in corpus, each finding with a minimal config of its own.

    shapeguard check builtin:layers --rev REV --format json > found.json
    python scripts/confirm_laws.py found.json REV OUT

For each law and layer class, a sample is written to OUT with the offending input as its extern data, or with the wrong
size as an option. It is built like any config, not as `check` does it, and must fail or give the wrong output.
"""

import argparse
import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shapeguard.corpus.layers import SAMPLES
from shapeguard.corpus.sample import Sample
from shapeguard.corpus.situations import SITUATIONS, Situation
from shapeguard.jobs.session import Session
from shapeguard.options import Options
from shapeguard.runner import Build
from shapeguard.snapshot import Layer

FURTHER, WRONG_SIZE = 11, 23


def laid_out(situation: Situation, axes: list[str]) -> Situation:
    sizes = {"T": None, "?": None, "F": 8, "further": FURTHER}
    roles = {
        f"{role}_dim_axis": axes.index(role[0].upper())
        for role in ("batch", "time", "feature")
        if role[0].upper() in axes
    }
    shape = tuple(sizes[axis] for axis in axes if axis != "B")
    return dataclasses.replace(situation, data={**situation.data, "shape": shape, **roles})


def trials(law: str, sample: Sample, name: str) -> Iterator[str]:
    """Configs, of which one should show the violation."""
    situation, layers = SITUATIONS[name], sample.layers
    axes = {"two_dynamic": ["B", "T", "?", "F"], "feature_major": ["B", "F", "T"]}.get(name, ["B", "T", "F"])
    if law == "axis_order" and name == "loop":
        swapped = {"class": "swap_axes", "from": "data:source", "axis1": "B", "axis2": "F"}
        yield situation.config({**layers, "x": swapped})
    elif law == "axis_order" and "image" in layers:
        swapped = {"class": "swap_axes", "from": "split", "axis1": "T", "axis2": "dim:4"}
        yield situation.config({**layers, "split": layers["image"], "image": swapped})
    elif law == "axis_order":
        for order in (axes[::-1], ["B", "F", *axes[1:-1]], ["T", "B", *axes[2:]]):
            yield laid_out(situation, order).config(layers) if len(set(order)) == len(axes) else ""
    elif law == "unrelated_dims":
        for further in ("further", "?"):
            place = len(axes) - (axes[-1] == "F")
            yield laid_out(situation, [*axes[:place], further, *axes[place:]]).config(layers)
    elif law == "out_type":
        for option in ({"n_out": WRONG_SIZE}, {"out_type": {"dim": WRONG_SIZE}}):
            yield situation.config({**layers, "layer": {**layers["layer"], **option}})
    elif law == "declared_output":
        yield situation.config(
            {**layers, "layer": {key: item for key, item in layers["layer"].items() if key != "output"}}
        )
    else:
        yield situation.config(layers)


def shows(law: str, name: str, usual: Layer, trial: Build) -> bool:
    def facets(layer: Layer) -> tuple[list[str], ...]:
        dims = ["B" if axis.is_batch else str(axis.size) for axis in layer.axes]
        return sorted(dims), [
            str(None if axis is None else dims[axis]) for axis in (layer.time_axis, layer.feature_axis)
        ]

    if trial.snapshot.failure:
        return law != "out_type" and trial.snapshot.failure.layer == name
    layers = {layer.name: layer for layer in trial.snapshot.layers}
    layer = layers[name]
    if law == "out_type":
        return facets(layer) == facets(usual)
    if law == "unrelated_dims":
        return facets(layer)[0] not in (sorted([*facets(usual)[0], str(size)]) for size in (FURTHER, None))
    if law in ("beam", "batch"):
        return bool(getattr(layer, law) != getattr(layers[layer.sources[0]], law))
    return law == "axis_order" and facets(layer) != facets(usual)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("found", type=Path)
    parser.add_argument("rev")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    samples = {
        f"builtin:layers/{sample.layer_class}@{sample.variant}{'.' * bool(sample.variant)}{name}": (sample, name)
        for sample in SAMPLES
        for name in sample.situations
    }
    findings: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for item in json.loads(args.found.read_text())["violations"]:
        # The other layers of a sample only set its scene, and have samples of their own.
        if item["config"] in samples and item["layer"] in ("layer", "output/layer"):
            findings[item["law"], item["layer_class"]].append(item)
    args.out.mkdir(parents=True, exist_ok=True)
    lists: dict[tuple[str, bool], list[str]] = defaultdict(list)
    with Session.open(Options()) as session:
        revision = session.sources.resolve(args.rev)

        def confirmed(law: str, item: Any, path: Path) -> bool:
            (case,) = session.corpus([item["config"]]).cases
            usual = session.runner.build(revision, [case])[case]
            assert isinstance(usual, Build)
            own = next(layer for layer in usual.snapshot.layers if layer.name == item["layer"])
            for text in filter(None, trials(law, *samples[item["config"]])):
                path.write_text(text)
                session.forget()
                trial = dataclasses.replace(case, config=dataclasses.replace(case.config, path=path.absolute()))
                outcome = session.runner.build(revision, [trial])[trial]
                if isinstance(outcome, Build) and shows(law, item["layer"], own, outcome):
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
