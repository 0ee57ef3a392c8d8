"""Snapshots made by hand or by hypothesis, for the tests of pure code."""

from dataclasses import replace

from hypothesis import strategies as st

from shapeguard.core.revision import Package, Revision
from shapeguard.probe.protocol.environment import Environment
from shapeguard.probe.protocol.snapshot import Axis, Beam, Layer, Snapshot, Variable

B, T = Axis(None, "B"), Axis(None, "time")
HOME = "https://example.org/team/returnn"
ENVIRONMENT = Environment("python", "3", "x86_64", (), (), ())


def commit(sha, subject=""):
    packages = (Package("returnn", sha),)
    return Revision(
        "commit",
        sha,
        sha[:9],
        ENVIRONMENT,
        packages,
        sha,
        date="2021-09-22",
        subject=subject,
        url=f"{HOME}/commit/{sha}",
    )


def static(size):
    return Axis(size, f"size{size}")


def variable(name, shape, **facets):
    return Variable(name, shape, "float32", **facets)


def layer(name, *sources, axes=(B, T, 6), kind="copy", **facets):
    axes = tuple(static(axis) if isinstance(axis, int) else axis for axis in axes)
    roles = {"time_axis": axes.index(T) if T in axes else None, "feature_axis": len(axes) - 1}
    return Layer(name=name, layer_class=kind, sources=sources, axes=axes, **{"dtype": "float32", **roles, **facets})


def linear(name, source, size_in, size_out, **facets):
    variables = (variable(f"{name}/W", (size_in, size_out)),)
    return layer(name, source, axes=(B, T, size_out), kind="linear", **{"variables": variables, **facets})


def net(*layers):
    return Snapshot(layers)


def edited(snapshot, name, **facets):
    return Snapshot(tuple(replace(item, **facets) if item.name == name else item for item in snapshot.layers))


@st.composite
def snapshots(draw, names=None):
    """Each layer keeps some dims of its sources and adds its own, in any order."""
    names = draw(st.lists(names, min_size=1, max_size=6, unique=True)) if names is not None else None
    layers = []
    for index, name in enumerate(names or [f"l{index}" for index in range(draw(st.integers(1, 7)))]):
        sources = draw(st.lists(st.sampled_from(layers), max_size=2, unique=True)) if layers else []
        offered = list(dict.fromkeys(axis for source in sources for axis in source.axes if axis != B))
        kept = draw(st.lists(st.sampled_from(offered), max_size=2, unique=True)) if offered else []
        sizes = draw(st.lists(st.sampled_from([None, 2, 3]), min_size=1, max_size=2))
        axes = draw(st.permutations([B, *kept, *(Axis(size, f"{index}#{n}") for n, size in enumerate(sizes))]))
        role = st.none() | st.sampled_from([position for position, axis in enumerate(axes) if axis != B])
        layers.append(
            Layer(
                name=name,
                layer_class=draw(st.sampled_from(["copy", "linear"])),
                sources=tuple(source.name for source in sources),
                axes=tuple(axes),
                feature_axis=draw(role),
                time_axis=draw(role),
                dtype=draw(st.sampled_from(["float32", "int32"])),
                sparse=draw(st.none() | st.just(Axis(5, f"{index}#sparse"))),
                beam=draw(st.none() | st.builds(Beam, st.just(3), st.sampled_from([None, name]))),
                batch=draw(st.sampled_from([None, "B"])),
                variables=(variable(f"{name}/W", (2, 3), trainable=draw(st.booleans())),) * draw(st.integers(0, 1)),
            )
        )
    return Snapshot(tuple(layers))
