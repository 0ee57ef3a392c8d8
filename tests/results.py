"""Results that are made from snapshots by hand, for the tests of the reports."""

import dataclasses
import functools
from pathlib import Path

from nets import B, T, commit, layer, linear, net

from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case, Config
from shapeguard.core.change import Selection
from shapeguard.core.comparison import Comparison, Culprit, SearchResult
from shapeguard.core.results import Diff, LeftOut
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.probe.protocol.snapshot import Failure, Snapshot

NASTY = "::error::<script>alert(1)</script>[bold]|`a`\x1b[31m\n::warning::##[error]%0A\"'&amp;\x00"


SHOWN = "<script>alert(1)</script>[bold]|`a`\\x1b[31m\\n::warning::"


def comparison(config, before, after):
    case = Case(Config(config, Path("/nowhere")), "train")
    sides = (side if isinstance(side, Unfinished) else Build(side) for side in (before, after))
    return compare_case(case, *sides, Selection())


def result(comparisons, subject="Move the axis"):
    old, new = (commit(sha * 40, subject) for sha in "ab")
    changes = {item.case: item.changes for item in comparisons if item.status == "changed"}
    trace = SearchResult([Culprit([new], old, changes, commits={old: old.commit, new: new.commit})])
    return Diff(old, new, comparisons, LeftOut(), Selection(), search=trace)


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
