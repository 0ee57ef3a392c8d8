"""Batches, draws, initial values and the plan of passes, without a framework."""

from dataclasses import replace

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nets import layer, linear

from shapeguard.compare.tolerance import agree, distributions_agree
from shapeguard.probe.numerics import batches, fingerprint, initial
from shapeguard.probe.numerics.draws import GRID, HIGH, LOW, Choice, Tally
from shapeguard.probe.numerics.passes import Plan
from shapeguard.probe.protocol.snapshot import Measurement, NotRun


def carry_out(run, labels=(), layers=()):
    return Plan("step", True, batches.main(), labels, layers, {item.name for item in layers}, ()).carry_out(run, [])


def test_the_longest_sequences_leave_every_remainder_of_the_usual_strides():
    seen = []
    carry_out(lambda item: seen.append(max(item.batch.frames)) or [])
    longest = [max(batches.main().frames), *seen]
    assert all({length % stride for length in longest} == set(range(stride)) for stride in (2, 3, 4))
    assert min(longest) < 4 and max(longest) > 300


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"words": 16, "states": 16}, "3, 2 of states; 3, 2 of words"),
        ({"words": 16}, "frames; 3, 2 of words"),
        ({}, "frames; scaled"),
        ({"words": 3, "states": 3}, "14, 8 of states; 14, 8 of words"),
    ],
)
def test_labels_get_the_lengths_that_the_model_accepts(wanted, expected):
    def run(item):
        return [] if item.batch.frames_per_label == wanted else [Measurement("a", "loss", not_run=NotRun("fails", ""))]

    result = carry_out(run, ["words", "states"])
    assert expected in result.batches["medium"] and not result.measurements


@pytest.mark.parametrize(
    ("helps", "tried"), [("medium", set()), ("positive", {"positive"}), (None, {"positive", "huge"})]
)
def test_other_inputs_are_tried_until_a_loss_is_not_0(helps, tried):
    result = carry_out(lambda item: [Measurement("a", "loss", numbers={"sum": float(item.name in (helps, "short"))})])
    assert result.batches.keys() & {"positive", "huge"} == tried
    assert list(result.vacuous or ()) == ([] if helps else ["a"])


def test_a_constant_layer_proves_nothing_only_if_it_hides_something():
    varied, constant = (fingerprint.of_variable(numpy.arange(4.0) * factor) for factor in (1, 0))
    layers = [replace(layer("x"), values=varied), replace(layer("zeros", "x"), values=constant)]
    layers += [replace(linear("dead", "x", 6, 6), values=constant), layer("sum", "x", "zeros", "dead", values=varied)]
    result = carry_out(
        lambda item: [Measurement(each.name, "values", values=each.values) for each in layers], (), layers
    )
    assert list(result.vacuous) == ["dead"]


def test_a_choice_is_the_same_whichever_way_it_is_written():
    assert Choice.among(GRID < 0.1) == Choice.among(GRID >= 0.9) == Choice(0.1, False, True)
    assert Choice.among(numpy.floor(GRID + 0.9)) == Choice(0.1, 1, 0)
    assert Choice.among(GRID < 0).rate == 0 and Choice.among(GRID * 2) is None
    assert Choice.among(numpy.digitize(GRID, [0.0002, 0.9])) is None


def test_masks_alone_need_one_further_pass():
    tally = Tally()
    assert tally.variants() == ()
    tally.add_draw("a", 50)
    assert tally.variants() == (LOW, HIGH)
    tally.add_choice("a", 50, 0.1, is_branch=False)
    assert tally.variants() == (HIGH,)


def described(array, drawn=None):
    draws = [] if drawn is None else [initial.Draw("uniform", 0.5, 12**-0.5, initial.Sample.of(drawn))]
    return initial.measure("a", "W", array, draws).distribution


@pytest.mark.parametrize("count", [5, 100_000])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_sample_has_the_moments_of_its_numbers_also_far_from_0_and_when_they_are_sorted(count, offset):
    numbers = numpy.sort(numpy.random.RandomState(0).randn(count)) + offset
    sample = initial.Sample.of(numbers)
    assert (sample.mean, sample.deviation) == pytest.approx((numbers.mean(), numbers.std()), rel=1e-9)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_sample_whose_squares_overflow_has_an_infinite_deviation():
    assert initial.Sample.of(numpy.array([1.0] * 40_000 + [1e300])).deviation == numpy.inf


@given(st.integers(0, 999), st.sampled_from([3, 8, 500]))
def test_a_scaled_draw_is_known_exactly_whatever_was_drawn(seed, count):
    one, other = numpy.random.RandomState(seed).rand(2, count).astype("float32")
    old = described(one * 2 - 1, one)
    assert str(old) == "uniform from -1 to 1" and distributions_agree(old, described(other[::-1] * 2 - 1, other))
    assert not distributions_agree(old, described(other * 2.02 - 1.01, other))


@given(st.integers(0, 999), st.sampled_from([8, 64, 10_000]))
def test_samples_of_one_distribution_agree_and_equal_draws_show_a_small_factor(seed, count):
    one, other = numpy.random.RandomState(seed).randn(2, count)
    assert distributions_agree(described(one), described(other))
    assert not distributions_agree(described(one), described(one * 1.01))
    assert count < 10_000 or not distributions_agree(described(one), described(other * 1.2))


@pytest.mark.parametrize("count", [1, 5, 4097, 2_500_000])
def test_a_variables_fingerprint_estimates_the_difference(count):
    array = numpy.random.RandomState(0).randn(count).astype("float32")
    old, swapped, spoilt = fingerprint.of_variable(array), array.copy(), array.copy()
    assert agree(old, fingerprint.of_variable(array * (1 + 1e-6)), 1e-5)
    assert not agree(old, fingerprint.of_variable(array * 1.01), 1e-4)
    swapped[[0, -1]], spoilt[-1] = swapped[[-1, 0]], numpy.nan
    assert agree(old, fingerprint.of_variable(swapped), 1e-5) == (count == 1)
    assert fingerprint.of_variable(spoilt).nan == 1
