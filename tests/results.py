"""Results that are made from snapshots by hand, for the tests of the reports."""

import dataclasses
import functools
from pathlib import Path

from nets import B, T, commit, layer, linear, net

from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case, Config
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult
from shapeguard.core.results import Builds, Diff, LeftOut
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.probe.protocol.snapshot import FINGERPRINT_SUMS, Failure, Read, Snapshot, Values

NASTY = "::error::<script>alert(1)</script>[bold]|`a`\x1b[31m\n::warning::##[error]%0A\"'&amp;\x00"
NASTY += " [x](javascript:alert(2)) <a href=//example.com> https://example.com ](bbbbbbbbb)![bbbbbbbbb"


SHOWN = "<script>alert(1)</script>[bold]|`a`\\x1b[31m\\n::warning::"


def comparison(config, before, after, mode="train", values=False):
    case = Case(Config(config, Path("/nowhere")), mode, values=values)
    sides = (side if isinstance(side, Unfinished) else Build(side) for side in (before, after))
    return compare_case(case, *sides, Selection())


def result(comparisons, subject="Move the axis"):
    old, new = (commit(sha * 40, subject) for sha in "ab")
    changes = {item.case: item.changes for item in comparisons if item.status == "changed"}
    impacts = {item.case: item.impact for item in comparisons if item.case in changes}
    culprit = Culprit([new], old, changes, commits={old: old.commit, new: new.commit}, impacts=impacts)
    return Diff(old, new, comparisons, LeftOut(), Selection(), search=SearchResult([culprit] if changes else []))


def shown(snapshot, config="net.config"):
    return Builds(commit("a" * 40), {comparison(config, snapshot, snapshot).case: Build(snapshot)}, LeftOut())


def chain(length, cause, name="image", layer_class="split_dims"):
    """Two networks, in which one layer changes its size and all later ones follow."""

    def side(size):
        names = [name if index == cause else f"layer{index}" for index in range(length)]
        layers = [layer("data:data")]
        for index, own in enumerate(names):
            kind = layer_class if index == cause else "copy"
            layers.append(layer(own, layers[-1].name, axes=(B, T, size if index >= cause else 6), kind=kind))
        return net(*layers, linear("output", names[-1], size, 3))

    return side(6), side(7)


def night():
    """Three cases of two configs have one kind of change, each config in its own layer. Two cases are unchanged."""
    large, small = chain(12, 1, "source0"), chain(2, 0, "image")
    items = [comparison("large.config", *large, mode) for mode in ("train", "search")]
    items += [
        comparison("small.config", *small),
        *(comparison(f"{name}.config", *small[:1] * 2) for name in ("one", "two")),
    ]
    return result(items)


def stacked():
    """Two blocks, one on top of the other. In each, the attention hands another dtype to its projection."""

    def side(dtype):
        layers = [layer("data:data")]
        for block in ("encoder.layers.0", "encoder.layers.1"):
            for index in range(4):
                layers.append(layer(f"{block}.ff{index}", layers[-1].name))
            name = f"{block}.self_att"
            layers.append(
                layer(f"{name}.proj(0)", layers[-1].name, kind="input", is_input=True, part_of=name, dtype=dtype)
            )
            layers += [layer(f"{name}.proj", layers[-1].name), layer(name, f"{name}.proj", kind="Attention")]
        return net(*layers)

    return result([comparison("conformer.config", side("float32"), side("float16"))])


def decoder():
    """An encoder, and a loop whose layers read themselves, later layers and earlier ones from the previous step."""

    def inner(name, *sources):
        reads = tuple(Read(source.removeprefix("prev:"), source.startswith("prev:")) for source in sources)
        return layer(f"output/{name}", *dict.fromkeys(read.source for read in reads), reads=reads)

    encoder = [layer("data:data"), *(linear(f"enc{n}", f"enc{n - 1}" if n else "data:data", 6, 6) for n in range(12))]
    heads = [linear(f"head{index}", "enc11", 6, 16) for index in range(5)]
    return net(
        *encoder,
        *heads,
        inner("s", "prev:output/att", "prev:output/embed"),
        inner("weights", "output/s", "prev:output/weights", *(head.name for head in heads)),
        inner("att", "output/weights", "enc11"),
        inner("output", "output/att", "prev:output/s"),
        layer("output", "output/output", kind="rec"),
        layer("decision", "output"),
        inner("embed", "output/output"),
    )


def in_values(nan=0):
    """Of eight layers, the third differs by 1e-5, which is rounding, and those from the fifth on by a tenth."""

    def side(factors):
        layers = []
        for index, factor in enumerate(factors):
            values = Values(
                count=9, summary=(0, factor, 2), nan=nan * (factor > 1.01), scale=1, sums=(factor,) * FINGERPRINT_SUMS
            )
            layers.append(layer(f"layer{index}", *(item.name for item in layers[-1:]), values=values))
        return net(*layers)

    return result([comparison("net.config", side([1] * 8), side([1, 1, 1.00001, 1, *[1.1] * 4]), values=True)])


REASON = "but no search choices"
LONG_ERROR = (
    f"AssertionError: layer <Layer 'mark' out_type=Data({'dim=1, ' * 60})> has a beam {REASON}; in {{'a': {[1] * 90}}}"
)


def failing():
    """One case stops building, and one builds on neither side."""
    broken = Snapshot(failure=Failure(LONG_ERROR, "a"))
    return result([comparison("stops.config", net(layer("a")), broken), comparison("never.config", broken, broken)])


@functools.cache
def nasty():
    before, after = chain(3, 1, NASTY, NASTY)
    failing = Snapshot(failure=Failure(NASTY, NASTY))
    comparisons = [
        comparison(NASTY, before, after),
        comparison(NASTY + "1", before, failing),
        comparison(NASTY + "2", failing, failing),
        comparison(NASTY + "3", before, Unfinished(NASTY)),
        comparison("same.config", before, before),
        Comparison(NASTY + "4", "train", "missing"),
    ]
    return dataclasses.replace(result(comparisons, NASTY), accept=NASTY, fix_commands={NASTY: NASTY})


@functools.cache
def archive():
    """500 configs, each with a cause of its own, and one of them with 600 layers."""
    return result(
        [
            comparison(
                f"{'deep/' * 40}{index}.config", *chain(30 if index else 600, 10, f"cause{index}", f"class{index}")
            )
            for index in range(500)
        ]
    )
