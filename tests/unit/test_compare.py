from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from nets import B, T, edited, layer, linear, net, snapshots, static, variable

from shapeguard.compare.snapshots import compare
from shapeguard.probe.protocol.snapshot import Axis, Beam, Failure, Snapshot

DATA = layer("data")
U, V = Axis(None, "u"), Axis(None, "v")
FAILED = Snapshot(failure=Failure("ValueError: no", "a"))


def found(before, after):
    return [(change.layer, change.kind, change.caused_by) for change in compare(before, after)]


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ({"axes": (B, T, 40, 1)}, {"axes": (B, T, 40, 1), "feature_axis": 2}, ["feature_axis"]),
        ({"axes": (B, T, 4, Axis(4, "x"))}, {"axes": (B, T, 4, Axis(4, "x")), "feature_axis": 2}, ["feature_axis"]),
        ({}, {"feature_axis": None}, ["feature_axis"]),
        ({"axes": (B, T, U, 6)}, {"axes": (B, T, U, 6), "time_axis": 2}, ["time_axis"]),
        ({}, {"axes": (B, T, 7)}, ["dims"]),
        ({"axes": (B, 6)}, {"axes": (6,)}, ["dims"]),
        ({}, {"axes": (T, B, 6)}, ["order"]),
        ({}, {"axes": (B, 6, T), "feature_axis": 1}, ["order"]),
        ({"axes": (B, T, 4, Axis(4, "x"))}, {"axes": (B, Axis(4, "x"), T, 4), "feature_axis": 1}, ["order"]),
        ({}, {"dtype": "int32"}, ["dtype"]),
        ({"sparse": static(5)}, {}, ["sparse"]),
        ({"sparse": static(5)}, {"sparse": static(7)}, ["sparse"]),
        ({}, {"beam": Beam(3, "a")}, ["beam"]),
        ({"beam": Beam(3, "a")}, {"beam": Beam(3, "b")}, ["beam"]),
        ({"batch": "B"}, {"batch": "B*beam(3)"}, ["batch"]),
        ({}, {"variables": (variable("a/W", (2,)),)}, ["params"]),
        # What an old revision lacks is unknown, and a class may be renamed.
        ({"batch": None}, {"batch": "B"}, []),
        ({"beam": Beam(3, None)}, {"beam": Beam(3, "a")}, []),
        ({"axes": (B, T, Axis(6, None))}, {}, []),
        ({"kind": "hidden"}, {"kind": "linear"}, []),
    ],
)
def test_each_facet_is_its_own_kind(before, after, kinds):
    changes = compare(net(DATA, layer("a", "data", **before)), net(DATA, layer("a", "data", **after)))
    assert [(change.layer, change.kind) for change in changes] == [("a", kind) for kind in kinds]
    assert all((change.level == "notice") == (change.kind == "order") for change in changes)


def test_only_a_failure_on_one_side_is_a_change():
    assert found(net(DATA), FAILED) == found(FAILED, net(DATA)) == [("a", "build", None)]
    assert found(FAILED, Snapshot(failure=Failure("TypeError: other words", "b"))) == []


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        (variable("a/W", (2,)), variable("a/W", (3,)), True),
        (variable("a/W", (2,)), variable("a/kernel", (2,)), True),
        (None, variable("a/b", (2,)), True),
        (variable("a/W", (2,)), None, False),
        (variable("a/W", (2,)), variable("a/W", (2,), trainable=False), False),
    ],
)
def test_whether_checkpoints_fit(old, new, breaks):
    (change,) = compare(*(net(layer("a", variables=(item,) if item else ())) for item in (old, new)))
    assert (change.kind, change.breaks_checkpoints) == ("params", breaks)


def test_a_variable_may_pass_to_another_layer():
    shared = (variable("a/W", (2,)),)
    assert found(net(layer("a", variables=shared), layer("b")), net(layer("a"), layer("b", variables=shared))) == []


def chain(first, second, **last):
    return net(
        DATA,
        linear("a", "data", 6, first),
        layer("b", "a", axes=(B, T, first)),
        linear("c", "b", first, second, **last),
    )


def test_effects_follow_their_cause():
    assert found(chain(8, 4), chain(9, 4)) == [
        ("a", "dims", None),
        ("a", "params", None),
        ("b", "dims", "a"),
        ("c", "params", "a"),
    ]


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        (chain(16, 8), "dims"),
        (chain(9, 5), "dims"),
        (chain(9, 4, dtype="float64"), "dtype"),
        (chain(9, 4, beam=Beam(3, "c")), "beam"),
        (chain(9, 4, feature_axis=None), "feature_axis"),
        (chain(9, 4, variables=(variable("c/kernel", (9, 4)),)), "params"),
    ],
)
def test_an_independent_cause_downstream_is_a_cause(after, kind):
    changes = found(chain(8, 4), after)
    assert ("a", "dims", None) in changes
    assert ("c", kind, None) in changes


@pytest.mark.parametrize(
    ("axes", "kind"), [((B, U, static(9)), "dim_identity"), ((B, T, static(1), static(9)), "dims")]
)
def test_a_new_size_explains_no_new_dynamic_dim_and_no_new_rank(axes, kind):
    before = chain(8, 4)
    assert ("b", kind, None) in found(
        before, edited(chain(9, 4), "b", axes=axes, time_axis=1, feature_axis=len(axes) - 1)
    )


def test_a_projection_owns_its_size_and_its_variables():
    assert {item[2] for item in found(chain(8, 8), chain(9, 9)) if item[0] == "c"} == {None}


def test_a_projection_follows_its_target():
    def both(size):
        labels = layer("labels", axes=(B, T), sparse=static(size), feature_axis=None)
        return edited(net(DATA, labels, linear("out", "data", 6, size)), "out", sources=("data", "labels"))

    assert {item[2] or item[0] for item in found(both(5), both(7))} == {"labels"}


def test_a_change_does_not_spread_through_an_unchanged_layer():
    def both(size):
        return net(*chain(size, 4).layers, layer("d", "c", axes=(B, T, size)))

    assert ("d", "dims", None) in found(both(8), both(9))


def test_a_loop_has_one_cause():
    def loop(size):
        return net(layer("carry", "state", axes=(B, T, size)), linear("state", "carry", size, size))

    assert {item[2] or item[0] for item in found(loop(4), loop(5))} == {"state"}

    def search(size):
        beam = Beam(size, "choice")
        return net(
            layer("embed", "choice", beam=beam), layer("prob", "embed", beam=beam), layer("choice", "prob", beam=beam)
        )

    assert {item[2] or item[0] for item in found(search(3), search(4))} == {"choice"}


def test_a_new_layer_brings_its_variables_and_inner_layers():
    after = net(DATA, linear("block/inner", "data", 6, 6), layer("block", "block/inner"))
    assert {item[2] or item[0] for item in found(net(DATA), after)} == {"block"}


def test_a_merge_is_blamed_on_the_layer_where_the_dims_meet():
    def both(second):
        inputs = layer("x", axes=(B, U)), layer("y", axes=(B, second))
        return net(*inputs, layer("join", "x", "y", axes=(B, second)), layer("out", "join", axes=(B, second)))

    expected = [("join", "dim_identity", None), ("out", "dim_identity", "join")]
    assert found(both(V), both(U)) == found(both(U), both(V)) == expected


def test_the_identity_of_static_dims_is_a_notice():
    (change,) = compare(net(DATA, layer("a", "data")), net(DATA, layer("a", "data", axes=(B, T, Axis(6, "own")))))
    assert (change.layer, change.kind, change.level) == ("a", "dim_identity", "notice")


def relabelled(snapshot, prefix):
    def axis(item):
        return item and (item if item.is_batch else Axis(item.size, prefix + item.dim[::-1]))

    return Snapshot(
        tuple(
            replace(item, axes=tuple(map(axis, item.axes)), sparse=axis(item.sparse), layer_class=prefix)
            for item in snapshot.layers
        )
    )


@given(snapshots(), st.text(min_size=1))
def test_a_renaming_changes_nothing(snapshot, prefix):
    assert compare(snapshot, relabelled(snapshot, prefix)) == []


INJECTIONS = {
    "dtype": lambda item: {"dtype": "complex64"},
    "sparse": lambda item: {"sparse": None if item.sparse else Axis(9, "new")},
    "beam": lambda item: {"beam": Beam(7, None)},
    "dims": lambda item: {"axes": (*item.axes, Axis(11, "new"))},
    "params": lambda item: {"variables": (*item.variables, variable("new", (1,)))},
    "feature_axis": lambda item: {"feature_axis": item.axes.index(B)},
    "time_axis": lambda item: {"time_axis": item.axes.index(B)},
}


@given(snapshots(), st.sampled_from(sorted(INJECTIONS)), st.data())
def test_an_injected_change_is_found_with_its_layer_as_the_cause(snapshot, kind, data):
    target = data.draw(st.sampled_from(snapshot.layers))
    after = relabelled(edited(snapshot, target.name, **INJECTIONS[kind](target)), "other")
    assert found(snapshot, after) == [(target.name, kind, None)]


@given(snapshots(), st.data())
def test_a_change_that_flows_downstream_has_one_cause(snapshot, data):
    target = data.draw(st.sampled_from(snapshot.layers))
    after, reached = snapshot, {target.name}
    for item in snapshot.layers:
        if item is target or reached & set(item.sources):
            reached.add(item.name)
            after = edited(after, item.name, axes=(*item.axes, Axis(11, "new")))
    assert set(found(snapshot, after)) == {
        (name, "dims", None if name == target.name else target.name) for name in reached
    }


@given(snapshots(), st.data())
def test_a_permutation_of_dims_that_can_be_told_apart_is_only_a_notice(snapshot, data):
    target = data.draw(st.sampled_from(snapshot.layers))
    order = data.draw(st.permutations(range(len(target.axes))))
    assume(order != sorted(order) and len({(axis.size, axis.is_batch) for axis in target.axes}) == len(order))
    roles = {role: getattr(target, role) for role in ("feature_axis", "time_axis")}
    roles = {role: None if axis is None else order.index(axis) for role, axis in roles.items()}
    after = edited(snapshot, target.name, axes=tuple(target.axes[index] for index in order), **roles)
    assert found(snapshot, after) == [(target.name, "order", None)]


@given(snapshots(), snapshots())
def test_every_effect_names_a_layer_with_a_cause(before, after):
    changes = compare(before, after)
    assert {change.caused_by for change in changes} <= {None, *(c.layer for c in changes if not c.caused_by)}
