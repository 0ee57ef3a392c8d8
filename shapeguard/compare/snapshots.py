from shapeguard.compare import parts
from shapeguard.compare.alignment import Aligned, DimPair, align
from shapeguard.compare.causes import Finding, attribute
from shapeguard.compare.kinds.dim_identity import identity_changes
from shapeguard.compare.kinds.facets import facet_changes
from shapeguard.compare.kinds.variables import VariablePair, variable_changes
from shapeguard.compare.values import value_changes
from shapeguard.core import notation
from shapeguard.core.change import Change, Tolerance
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.settings.options import KINDS

_DEFAULT = Tolerance()


def compare(before: Snapshot, after: Snapshot, tolerance: Tolerance = _DEFAULT) -> list[Change]:
    """Every change, in the order of the layers. Two failures are no change, whatever they say."""
    if before.failure or after.failure:
        return _build_change(before, after)
    if before == after:
        return []
    before, after = parts.without_lone_inputs(before, after)
    old, new = ({layer.name: layer for layer in snapshot.layers} for snapshot in (before, after))
    aligned: dict[str, Aligned] = {}
    known: set[DimPair] = set()
    for name in new:
        if name in old:
            aligned[name] = align(old[name], new[name], known)
            known.update(aligned[name].dim_pairs)

    def finding(change: Change, variables: VariablePair = (None, None), carried: bool = False) -> Finding:
        name = change.layer or ""
        sides = [side[name] for side in (old, new) if name in side]
        sources = frozenset(source for layer in sides for source in layer.sources)
        return Finding(change, sides[-1], sources, aligned.get(name), variables, carried)

    layers = {**new, **old}
    findings = [finding(change) for pair in aligned.values() for change in facet_changes(pair)]
    findings += [finding(change, carried=carried) for change, carried in identity_changes(aligned)]
    findings += [finding(change, variables) for change, variables in variable_changes(before, after)]
    for name, layer in layers.items():
        if name not in aligned:
            sides = (notation.shape(side[name]) if name in side else None for side in (old, new))
            findings.append(finding(Change(name, "layer", next(sides), next(sides), layer_class=layer.layer_class)))
    position = {name: index for index, name in enumerate(layers)}
    findings.sort(key=lambda item: (position[item.layer.name], KINDS.index(item.change.kind)))
    changes = attribute(findings)
    changes += value_changes(before, after, changes, tolerance)
    return parts.told_of_owners(sorted(changes, key=lambda change: position[change.layer or ""]), layers)


def _build_change(before: Snapshot, after: Snapshot) -> list[Change]:
    failure = before.failure or after.failure
    if failure is None or (before.failure and after.failure):
        return []
    one, other = (f"fails: {side.failure.error}" if side.failure else "builds" for side in (before, after))
    classes = {layer.name: layer.layer_class for layer in (*before.layers, *after.layers)}
    return [Change(failure.layer, "build", one, other, layer_class=classes.get(failure.layer or ""))]
