"""The search, on real `git bisect`, against a linear scan of generated histories."""

import tempfile

from histories import World, failed, state
from hypothesis import given, settings
from hypothesis import strategies as st


@st.composite
def histories(draw):
    """A graph with merges in which layers change, at times more than once or back, and stretches are untestable."""
    count = draw(st.integers(3, 16))
    parents, versions = [[]], [dict.fromkeys("abc", (0, 0))]
    for index in range(1, count):
        above = list(
            dict.fromkeys(max(index - back, 0) for back in draw(st.lists(st.integers(1, 4), min_size=1, max_size=2)))
        )
        # A merge keeps the later edit of each layer.
        merged = {name: max(versions[parent][name] for parent in above) for name in "abc"}
        for name in draw(st.lists(st.sampled_from("abc"), max_size=1)):
            merged[name] = index, draw(st.sampled_from([index, 0]))
        parents.append(above)
        versions.append(merged)
    truth = [{name: value for name, (_, value) in item.items()} for item in versions]
    good = draw(st.integers(0, 2))
    stretches = draw(st.lists(st.tuples(st.integers(0, count), st.integers(1, 3)), max_size=2))
    broken = {index for start, length in stretches for index in range(start, start + length)} - {good, count - 1}
    gap = draw(st.sampled_from([None, failed("unrelated")]))
    return parents, truth, good, [gap if index in broken else state(**item) for index, item in enumerate(truth)]


@settings(max_examples=150)
@given(histories())
def test_the_search_never_names_a_wrong_commit(history):
    parents, truth, good, snapshots = history
    with tempfile.TemporaryDirectory() as folder:
        answers = World(folder, snapshots, parents).search(good)

    def changes(index, name):
        """The linear scan, which sees the untestable commits too."""
        return bool(parents[index]) and all(truth[parent][name] != truth[index][name] for parent in parents[index])

    def descends(index, ancestor):
        return index == ancestor or any(descends(parent, ancestor) for parent in parents[index])

    assert {name for name, _ in answers} >= {name for name in "abc" if truth[good][name] != truth[-1][name]}
    for name, candidates in answers:
        if len(candidates) == 1:
            assert changes(candidates[0], name)
        else:
            assert all(not snapshots[index] or snapshots[index].failure for index in candidates[:-1])
    for name in "abc":
        # Where a layer changes just once, that commit is the answer, or among the candidates.
        edits = [index for index in range(len(truth)) if changes(index, name)]
        if len(edits) == 1 and descends(len(truth) - 1, edits[0]) != descends(good, edits[0]):
            assert all(edits[0] in candidates for found, candidates in answers if found == name)
