"""Repeated blocks fold in `show` and in changes, and `-v` unfolds them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nets import B, T, layer, linear, net
from results import comparison, result, shown

from shapeguard.report import folding, render


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ([f"enc.layers.{index}.att" for index in range(12)], ["enc.layers 0 to 11 (att)"]),
        (["a", *(f"enc_{n:02}_{part}" for n in (1, 2, 3) for part in "xy"), "b"], ["a", "enc 1 to 3", "b"]),
        ([f"conv2d.blocks.{index}.list.1" for index in range(3)], ["conv2d.blocks 0 to 2 (list.1)"]),
        ([f"l{index}" for index in (0, 1, 2, 4, 5)], ["l 0 to 2", "l4", "l5"]),
        (["att(0)", "att(1)", "att(2)", "f#2", "f#3", "f#4"], ["att(0)", "att(1)", "att(2)", "f#2", "f#3", "f#4"]),
    ],
)
def test_names_fold_by_their_outermost_run_of_numbers(names, expected):
    assert folding.folded(names) == expected


@given(st.lists(st.from_regex(r"[ab][0-4](\.[ab][0-4])?", fullmatch=True), unique=True, max_size=30))
def test_a_run_holds_each_number_that_it_names_and_no_name_is_in_two(names):
    runs = list(folding.runs(names))
    members = [name for run in runs for name in run.names]
    assert len(members) == len(set(members)) and set(members) <= set(names)
    for run in runs:
        assert list(run.blocks) == list(range(min(run.blocks), max(run.blocks) + 1))
        assert all(name == f"{run.prefix}{n}{rest}" for n, block in run.blocks.items() for name, rest in block.items())


def blocks(sizes, dtype="float32"):
    layers = [layer("data:data")]
    for index, size in enumerate(sizes):
        layers.append(linear(f"layers.{index}.ff", "data:data", 6, size, dtype=dtype))
        layers.append(layer(f"layers.{index}.out", layers[-1].name, axes=(B, T, size), dtype=dtype))
    return net(*layers)


def test_show_folds_only_blocks_that_are_alike():
    builds = shown(blocks([6] * 12 + [7]))
    text, whole = render("text", "show", builds), render("text", "show", builds, True)
    assert "layers 0 to 11 have the same" in text and "layers.0.ff" in text and "layers.12.ff" in text
    assert "layers.5.ff" not in text and "layers.5.ff" in whole and "0 to 11" not in whole


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_change_in_each_block_is_told_once(form):
    diff = result([comparison("a.config", blocks([6] * 12), blocks([6] * 12, "float16"))])
    assert "each of layers 0 to 11 (ff)" in render(form, "diff", diff) and "layers.5" not in render(form, "diff", diff)
    assert "layers.11.ff" in render("text", "diff", diff, True)
