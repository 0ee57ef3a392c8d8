"""Which edits can matter to a build, and the guesses that order a search."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapeguard.bisect.guide import narrow
from shapeguard.runner.outline import may_matter


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def idle():\n    return 1\n", "def idle():\n    yield 1\n"),
        ('def idle():\n    "one"\n', 'def idle():\n    "other"\n'),
        ("def idle(a):\n    pass\n", "def idle(b):\n    pass\n"),
        ("def idle():\n    pass\n", "def idle():\n    pass\nx = 1\n"),
        ("def idle():\n    pass\n", "def idle():\n    pass\n\ndef more():\n    pass\n"),
        ("class A:\n    x = lambda: 1\n", "class A:\n    x = lambda: 2\n"),
        ("@a\n\ndef idle():\n    pass\n", "@b\n\ndef idle():\n    pass\n"),
    ],
)
def test_an_edit_outside_the_executed_function_bodies_can_force_a_build(old, new):
    assert may_matter(old.encode(), new.encode(), [])


@given(st.data(), st.integers(2, 200), st.integers(1, 5))
def test_a_guess_orders_the_search_and_never_decides_it(data, length, width):
    line = list(range(length))
    culprit = data.draw(st.sampled_from(line[1:]))
    suspects, skipped = (data.draw(st.sets(st.sampled_from(line), max_size=size)) for size in (12, 2))
    rounds = []

    def judge(node):
        assert node in rounds[-1]
        return "skip" if node in skipped else "bad" if node >= culprit else "good"

    good, bad = narrow(line, suspects, judge, rounds.append, width)
    assert good < culprit <= bad and all(len(nodes) <= width for nodes in rounds)
    if culprit in suspects and not skipped:
        assert (good, bad) == (culprit - 1, culprit) and len(rounds) <= 1 + len(suspects).bit_length()
