"""The search and the scan, on real `git bisect`, through histories that are hard on purpose."""

import itertools
import math

import pytest
from histories import World, failed, scaled, state

OK, NEW = state(a=0), state(a=1)
F, REWORDED, OTHER = failed("ValueError: a"), failed("TypeError: b"), failed("KeyError: c", "elsewhere")


@pytest.mark.parametrize(
    ("snapshots", "expected"),
    [
        pytest.param([OK, OK, NEW, NEW, state(a=2)], [(2,), (4,)], id="changed twice"),
        pytest.param([OK, *[state(a=7)] * 5, OK, NEW], [(7,)], id="past a change that is undone"),
        pytest.param([OK, None, F, None, OK, NEW, NEW], [(5,)], id="past untestable commits"),
        pytest.param([OK, OK, None, F, NEW, NEW], [(2, 3, 4)], id="hidden"),
        pytest.param([OK, OK, REWORDED, REWORDED, REWORDED, F], [(2,)], id="a failure that is reworded"),
        pytest.param([OK, *[OTHER] * 5, OK, F], [(7,)], id="past a failure elsewhere"),
        pytest.param([OK, *[REWORDED] * 5, OK, F], [(7,)], id="past another failure in the layer"),
        pytest.param([OK, F, OTHER, OTHER, OTHER, F], [(1,)], id="a failure that is masked for a while"),
        pytest.param([OK, OTHER, OTHER, F], [(1, 2, 3)], id="a failure that starts behind another"),
        pytest.param([F, F, OK, *[REWORDED] * 5, OK], [(2,)], id="a fix"),
    ],
)
def test_difficult_linear_histories(tmp_path, snapshots, expected):
    assert sorted(candidates for _, candidates in World(tmp_path, snapshots).search()) == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        pytest.param([0, 0, 6, 6, 6, 0], [(3, 4, 5)], id="within the tolerance of both ends"),
        pytest.param([0, *[2] * 30, 0, 0], [tuple(range(2, 32))], id="many steps"),
        pytest.param([6, 6, 6, 500, 0], [(1, 2, 3), (4,)], id="before a jump"),
        pytest.param([0, 500, 0, 6, 6, 6], [(2,), (4, 5, 6)], id="after a jump"),
        pytest.param([6, 500, 6], [(2,)], id="too little to count"),
    ],
)
def test_a_drift_is_the_range_in_which_the_numbers_move(tmp_path, steps, expected):
    world = World(tmp_path, [scaled(1 + total * 1e-5) for total in itertools.accumulate(steps, initial=0)])
    assert sorted(candidates for _, candidates in world.search()) == expected


def test_changes_of_one_commit_share_one_logarithmic_search(tmp_path):
    world = World(tmp_path, [state(a=0, b=0, c=0)] * 300 + [state(a=1, b=1, c=1)] * 213)
    assert world.search() == {(name, (300,)) for name in "abc"}
    assert len(world.built) <= math.log2(512) + 3


def test_a_scan_sees_what_was_undone_and_blames_no_merge(tmp_path):
    snapshots = [OK, NEW, OK, NEW, None, OK]
    assert World(tmp_path, snapshots, [[], [0], [0], [2, 1], [3], [4]]).scan() == {("a", (1,)), ("a", (4, 5))}
