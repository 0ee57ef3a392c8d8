"""Work that is done ahead of time."""

import itertools
import threading

import pytest

from shapeguard.system.threads import meanwhile


def test_endless_steps_are_taken_during_the_block_and_end_with_it_also_on_an_error():
    has_started, before = threading.Event(), threading.enumerate()
    with pytest.raises(KeyError), meanwhile(has_started.set() for _ in itertools.count()):
        assert has_started.wait(60)
        raise KeyError
    assert threading.enumerate() == before


def test_an_error_ends_the_steps_and_leaves_the_block_alone():
    numbers = iter([1, 0, 2])
    with meanwhile(1 / number for number in numbers):
        pass
    assert 2 in numbers
