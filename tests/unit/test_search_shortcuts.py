"""The guesses that order a search."""

from hypothesis import given
from hypothesis import strategies as st

from shapeguard.bisect.guide import narrow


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
