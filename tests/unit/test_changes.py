"""A change holds typed values, and gives the released texts for them."""

import json
from dataclasses import replace

import pytest
from nets import B, T, layer, net, static, variable
from results import comparison, result

from shapeguard.compare.snapshots import compare
from shapeguard.core.change import Selection
from shapeguard.probe.protocol.messages import Unfinished
from shapeguard.probe.protocol.snapshot import Axis, Beam, CodePlace, Failure, NotRun, Shape, Snapshot, Values
from shapeguard.report import render

VALUES = Values(count=4, summary=(0, 0.5, 1), scale=1, sums=(0,) * 8)


@pytest.mark.parametrize(
    ("old", "new", "texts"),
    [
        ({"axes": (B, T, 40, 1)}, {"axes": (B, T, 40, 1), "feature_axis": 2}, ("[B, T, 40, F=1]", "[B, T, F=40, 1]")),
        ({}, {"axes": (B, T, Axis(None, "u"), 6)}, ("[B, T, F=6]", "[B, T, ?, F=6]")),
        ({}, {"sparse": static(5)}, ("dense", "sparse(5)")),
        ({}, {"dtype": "int32"}, ("float32", "int32")),
        ({}, {"beam": Beam(3, "choice")}, ("no beam", "beam 3 of choice")),
        ({"variables": (variable("W", (2, 3), trainable=False),)}, {}, ("W [2,3] (not trainable)", None)),
        ({"values": VALUES}, {"not_run": NotRun("fails", "boom")}, ("runs", "fails when run: boom")),
        (
            {"values": replace(VALUES, lengths=((3, 2),))},
            {"values": replace(VALUES, lengths=((3, 3), (4,)))},
            ("3, 2", "3, 3; 4"),
        ),
        (
            {"values": VALUES},
            {"values": replace(VALUES, nan=1, sums=(0, 2, 0, 0, 0, 0, 0, 0))},
            ("4 numbers from 0 to 1, mean 0.5", "4 numbers from 0 to 1, mean 0.5, 1 NaN"),
        ),
    ],
)
def test_the_api_and_the_json_give_each_side_as_text(old, new, texts):
    item = comparison("net.config", net(layer("a", **old)), net(layer("a", **new)))
    (change,) = item.changes
    (listed,) = json.loads(render("json", "diff", result([item])))["changes"]
    assert (change.before, change.after) == (listed["before"], listed["after"]) == texts
    assert all(getattr(change, name) == value for name, value in listed.items() if name not in ("config", "mode"))


def test_a_change_has_typed_values_and_the_place_of_its_layer():
    place = CodePlace("ourlib.blocks", "Encoder")
    (change,) = compare(net(layer("a")), net(layer("a", axes=(B, T, 7), place=place)))
    assert (change.old, change.new, change.place) == (Shape(("B", None, 6), 1, 2), Shape(("B", None, 7), 1, 2), place)
    assert compare(net(layer("a")), net(layer("a", place=place))) == []


def test_a_split_dim_is_described_by_its_two_axes():
    before, after = (
        net(layer("enc"), layer("out", "enc", axes=(B, dim, 6), time_axis=1)) for dim in (T, Axis(None, "u"))
    )
    text = render("text", "diff", result([comparison("net.config", before, after)]))
    assert "the time dim of enc and the time dim of out were one dim, and no longer are" in text
    assert "after   two dims: enc [B, T*, F=6] and out [B, T*, F=6]" in text


def test_names_that_look_like_our_own_words_do_not_confuse_a_report():
    old, new = (variable("a: b [c", (size,)) for size in (2, 3))
    item = comparison("net.config", net(layer("a", variables=(old,))), net(layer("a", variables=(new,))))
    assert "Checkpoints no longer fit: `a: b [c [2] -> [3]`" in render("markdown", "diff", result([item]))
    (change,) = compare(net(layer("a", dtype="runs")), net(layer("a", dtype="builds")))
    assert not change.key.is_run_failure


SAME, OTHER, FAILS = net(layer("a")), net(layer("a", dtype="int32")), Snapshot(failure=Failure("KeyError", "a"))


@pytest.mark.parametrize(
    ("sides", "kind", "codes"),
    [
        ([(SAME, SAME)], None, (0, 0)),
        ([(SAME, SAME), (FAILS, FAILS)], None, (0, 0)),
        ([(SAME, OTHER)], None, (1, 1)),
        ([(SAME, FAILS)], None, (1, 125)),
        ([(SAME, FAILS)], "build", (1, 1)),
        ([(FAILS, FAILS)], None, (3, 125)),
        ([(SAME, OTHER), (SAME, Unfinished("timed out"))], None, (3, 128)),
    ],
)
def test_a_diff_knows_its_exit_codes(sides, kind, codes):
    diff = replace(result([comparison("net.config", *pair) for pair in sides]), selection=Selection(kind=kind))
    assert (diff.exit_code, diff.git_bisect_exit_code) == codes
