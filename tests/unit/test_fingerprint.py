"""The fingerprint and its tolerance, on arrays."""

import itertools

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nets import layer, net

from shapeguard.compare.snapshots import compare
from shapeguard.core.kinds import Tolerance
from shapeguard.probe.numerics import batches, fingerprint
from shapeguard.probe.numerics.fingerprint import Padded, along

KEYS = ["B", "None", "5"]
LENGTHS = numpy.array([4, 9, 2])


def tensor(seed=0, features=5):
    return numpy.random.RandomState(seed).normal(size=(3, 9, features)).astype("float32")


def printed(array, order=(0, 1, 2), lengths=LENGTHS):
    padded = Padded(
        array.transpose(order), [KEYS[axis] for axis in order], {order.index(1): along(lengths, order.index(0), 3)}
    )
    return fingerprint.of([[padded]])


def kinds(one, other, **tolerance):
    changes = compare(net(layer("x", values=one)), net(layer("x", values=other)), Tolerance(**tolerance))
    return [change.kind for change in changes]


@given(st.permutations([0, 1, 2]), st.integers(0, 99), st.sampled_from([0, 1e9, numpy.nan]))
def test_neither_the_order_of_axes_nor_the_padding_counts(order, seed, junk):
    array = tensor(seed)
    other = array.copy()
    other[0, 4:] = other[2, 2:] = junk
    assert kinds(printed(array), printed(other, tuple(order))) == []


@given(st.integers(0, 99), st.sampled_from([0, 1, 2]), st.sampled_from(["float32", "int32"]))
def test_a_permutation_along_an_axis_is_noticed(seed, axis, dtype):
    array, full = (tensor(seed) * 100).astype(dtype), numpy.full(3, 9)
    assert kinds(printed(array, lengths=full), printed(numpy.roll(array, 1, axis), lengths=full)) == ["values"]


@pytest.mark.parametrize("mask", [0, -1e30, -numpy.inf])
@pytest.mark.parametrize("seed", range(5))
def test_one_element_in_a_hundred_thousand_is_noticed_also_beside_a_mask(seed, mask):
    array = tensor(seed, 7000)
    array[1, 0, :20] = mask
    other = array.copy()
    other[1, 3, 77 * seed] += 1.5
    assert kinds(printed(array), printed(other)) == ["values"]


@given(st.integers(0, 99), st.sampled_from([1e-6, 1, 1e6]))
def test_rounding_in_the_fifth_digit_is_no_change_at_any_scale(seed, scale):
    array = tensor(seed) * scale
    assert kinds(printed(array), printed(array * (1 + 1e-5 * tensor(seed + 1)))) == []


def test_the_tolerance_can_be_widened_and_narrowed():
    one, near, far = (printed(tensor() * factor) for factor in (1, 1.00001, 1.01))
    assert (kinds(one, far), kinds(one, far, rtol=0.1), kinds(one, far, atol=0.1)) == (["values"], [], [])
    assert kinds(one, near, rtol=0, atol=0) == ["values"]


def test_nan_and_infinity_are_compared_by_place_and_shown():
    def spoilt(value, place):
        array = tensor()
        array[1, place, 0] = value
        return printed(array)

    assert kinds(spoilt(numpy.nan, 0), spoilt(numpy.nan, 0)) == []
    for other in (spoilt(numpy.nan, 1), spoilt(numpy.inf, 0), spoilt(1.0, 0)):
        assert kinds(spoilt(numpy.nan, 0), other) == ["values"]
    assert kinds(spoilt(numpy.inf, 0), spoilt(-numpy.inf, 0)) == ["values"]
    (change,) = compare(net(layer("x", values=spoilt(numpy.inf, 0))), net(layer("x", values=spoilt(numpy.nan, 0))))
    assert "1 infinite" in change.before and "1 NaN" in change.after


def test_a_fingerprint_does_not_depend_on_the_tensors_before_it():
    tensors = [(tensor(), lengths) for lengths in itertools.permutations(LENGTHS)] + [(tensor() * 1j, LENGTHS)]
    in_turn = [printed(array, lengths=numpy.array(lengths)) for array, lengths in tensors]
    for (array, lengths), found in zip(tensors, in_turn, strict=True):
        fingerprint._cached_weights.cache_clear()
        assert printed(array, lengths=numpy.array(lengths)) == found


def test_other_lengths_are_their_own_kind():
    assert kinds(printed(tensor()), printed(tensor(), lengths=LENGTHS - 1)) == ["lengths"]


def test_large_labels_complex_numbers_and_text_are_told_apart():
    labels = numpy.full((3, 9, 5), 200_000)
    other = labels.copy()
    other[0, 0, 0] += 1
    for pair in ((labels, other), (labels.astype(str), other.astype(str)), (tensor() + 1j, tensor() - 1j)):
        assert kinds(*map(printed, pair)) == ["values"]


def test_an_input_has_junk_in_its_padding():
    data = batches.main().data("data", (3, 9, 50), "float32", None, {1: along(LENGTHS, 0, 3)}, 0)
    assert abs(data[1]).max() < 2 < data[2, 2:].min()
