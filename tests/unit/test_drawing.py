"""A folded network keeps what reaches what."""

from hypothesis import example, given, settings
from hypothesis import strategies as st
from nets import layer

from shapeguard.core.graph import reached_from
from shapeguard.probe.protocol.snapshot import Read
from shapeguard.report.formats.html.folds import fold
from shapeguard.report.formats.html.graph import Network

# `m` lies outside the loop, and between two of its layers.
AROUND_A_LOOP = [
    layer("x/a"),
    layer("m", "x/a"),
    layer("x/b", "m"),
    layer("x/c", "x/b"),
    layer("x/d", "x/c"),
    layer("x", "x/d", kind="rec"),
]


@st.composite
def networks(draw):
    """Layers in and outside two loops, which read earlier layers, and any layer from the previous step."""
    names = [draw(st.sampled_from(["", "", "x/", "y/"])) + str(index) for index in range(draw(st.integers(1, 10)))]
    layers = []
    for index, name in enumerate(names):
        reads = (
            [Read(item, False) for item in draw(st.lists(st.sampled_from(names[:index]), max_size=2))] if index else []
        )
        reads += (Read(item, True) for item in draw(st.lists(st.sampled_from(names), max_size=int("/" in name))))
        layers.append(layer(name, *dict.fromkeys(read.source for read in reads), reads=tuple(reads)))
    return [*layers, layer("x", kind="rec"), layer("y", kind="rec")], draw(st.sets(st.sampled_from(names)))


@settings(max_examples=300)
@given(networks())
@example((AROUND_A_LOOP, {"x/c", "x/d"}))
def test_a_kept_layer_reaches_and_is_reached_by_the_same_layers_as_in_the_network(network):
    layers, kept = network
    nodes, arrows = graph = fold(layers, kept)
    place = {item.name: index for index, node in enumerate(nodes) if not node.is_previous for item in node.layers}
    assert sorted(place) == sorted(item.name for item in layers) and all(start < end for start, end in arrows)
    assert all(len(nodes[place[name]].layers) == 1 for name in kept)
    # A box for `prev:` stands for its layer.
    edges = {(place[nodes[start].layers[0].name], end) for start, end in arrows}
    drawn = {index: [end for start, end in edges if start == index] for index in place.values()}
    real = {name: [item.name for item in layers if name in item.sources] for name in place}
    for one in place:
        in_network, in_drawing = reached_from([one], real), reached_from([place[one]], drawn)
        for other in place:
            if other in in_network or kept & {one, other}:
                assert (other in in_network) == (place[other] in in_drawing)
    drawing = Network(layers).draw(graph)
    for frame in drawing.frames:
        inside = [frame.y < box.y < frame.y + frame.height for box in drawing.boxes]
        assert inside == [f"the loop of {node.loop}" == frame.label for node in nodes]
    assert len(drawing.arrows) == len(arrows)
