"""The placing of a network's boxes."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from shapeguard.core.graph import reached_from
from shapeguard.report.formats.html.rows import arrange

pairs = st.lists(st.integers(0, 11), min_size=2, max_size=2, unique=True).map(sorted).map(tuple)


@given(st.sets(pairs, max_size=30), st.sets(st.integers(1, 11), max_size=3))
def test_nothing_overlaps_and_the_lines_are_the_edges(edges, breaks):
    centres, links = arrange(12, edges, breaks)
    rows = [place.row for place in sorted(centres) if not place.is_point]
    assert all(max(rows[:start]) < min(rows[start:]) for start in breaks)
    assert sorted(place.node for place in centres if not place.is_point) == list(range(12))
    for one, other in itertools.combinations(centres, 2):
        if one.row == other.row and not one.is_point:
            assert abs(centres[one] - centres[other]) > (0.5 if other.is_point else 0.999)
    assert all(lower.row == upper.row + 1 for upper, lower in links)
    assert {(upper.node, lower.node) for upper, lower in links if not lower.is_point} == edges
    below = {upper: [lower for other, lower in links if other == upper] for upper, _ in links}
    assert reached_from((place for place in centres if not place.is_point), below).keys() == centres.keys()
