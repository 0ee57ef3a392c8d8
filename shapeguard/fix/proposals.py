"""Proposes edits for what differs between the old build and the new one, from what the two were seen to do."""

import ast
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from shapeguard.core.edits import ArgumentEdit, Edit, Edits, SettingEdit
from shapeguard.fix import layouts, variable_names
from shapeguard.fix.evidence import Evidence, class_of, pin_options, set_option, source_of, substituted, value_of
from shapeguard.probe.protocol.inventory import Call, WrittenLayer


class Proposal(NamedTuple):
    edits: Edits
    layer: str | None = None
    """The one whose values it has to restore."""


def proposals(suspects: Sequence[str], before: Evidence, after: Evidence) -> Iterator[Proposal]:
    """Yield them for the layers of these names, and for the config as a whole. The likeliest come first."""
    yield from _proposed(variable_names.restored(before, after), "its variables keep their names")
    yield from _proposed(variable_names.owned_again(before, after), "its L2 still covers the variables that it reuses")
    for name in suspects:
        old = next((item for item in before.layers if item.name == name), None)
        new = next((item for item in (*after.layers, *after.written) if item.name == name), None)
        if old and new:
            for reason, rule in _LAYER_RULES:
                yield from _proposed(rule(old, new, after), reason, name)
    yield from _proposed(([edit] for edit in changed_arguments(before, after)), "its default has changed")
    yield from _proposed(_ignored_settings(before, after), "the old revision has ignored this setting")
    yield from _proposed(_new_arguments(before, after), "this new argument keeps the old behaviour")
    yield from _proposed(_new_settings(before, after), "this setting keeps the old behaviour")


def _proposed(groups: Iterable[Iterable[Edit]], reason: str, layer: str | None = None) -> Iterator[Proposal]:
    found = (tuple(dict.fromkeys(replace(edit, reason=reason) for edit in group)) for group in groups)
    return (Proposal(edits, layer) for edits in found if edits)


def _pinned_everywhere(key: str, value: Any, like: WrittenLayer, evidence: Evidence) -> Iterator[Edit]:
    """Pin an option in all layers that have the same default. One further on may hide behind the first."""
    within, _, name = key.rpartition(".")
    owner = {"": "class", "loss_opts": "loss", "unit_opts": "unit"}.get(within, within)
    for layer in evidence.written:
        if key in layer.defaults and layer.options.get(owner) == like.options.get(owner):
            yield from pin_options(layer, {name: value}, within)


def _unset_options(layer: WrittenLayer) -> list[str]:
    return [key for key in layer.defaults if source_of(layer, key.split(".")) is None]


def _old_defaults(old: WrittenLayer, new: WrittenLayer, evidence: Evidence) -> Iterator[Iterable[Edit]]:
    changed = {key: old.defaults[key] for key in _unset_options(new) if old.defaults.get(key, "...") != "..."}
    groups = [
        list(_pinned_everywhere(key, ast.literal_eval(text), new, evidence))
        for key, text in changed.items()
        if text != new.defaults[key]
    ]
    yield from groups
    yield [edit for group in groups for edit in group]


def _resolved_sizes(old: WrittenLayer, new: WrittenLayer, evidence: Evidence) -> Iterator[Iterable[Edit]]:
    """Write out the size that a -1 has stood for."""
    sizes = [axis.size for axis in old.output]
    for option in new.options:
        given = value_of(new, option)
        if isinstance(given, list | tuple) and given.count(-1) == 1:
            for start in range(len(sizes) - len(given) + 1):
                found = sizes[start : start + len(given)]
                if None not in found and all(size in (-1, other) for size, other in zip(given, found, strict=True)):
                    yield set_option(new, option, type(given)(found))


def _resolved_axes(old: WrittenLayer, new: WrittenLayer, evidence: Evidence) -> Iterator[Iterable[Edit]]:
    """Write out the axis that a description has selected, or that a layer has chosen by itself."""
    now = {(use.option, use.written): use.axes for use in new.axis_uses if not use.is_template}
    available = {name for axes in new.inputs for axis in axes for name in axis.names}
    for use in old.axis_uses:
        selected = [axis[:2] for axis in now.get((use.option, use.written), ())]
        if use.is_template or not use.axes or selected == [axis[:2] for axis in use.axes]:
            continue
        choices = [[name for name in axis.names if name in available] for axis in use.axes]
        # A role such as F may be the very thing that has moved.
        for names in list(zip(*choices, strict=False))[:2]:
            written = names[0] if len(names) == 1 else list(names)

            def named(item: Any, text: str = use.written, written: Any = written) -> Any:
                return written if repr(item) == text else item

            yield set_option(new, use.option, substituted(value_of(new, use.option), named))
    if "axis" in _unset_options(new) and new.inputs:
        yield from (
            set_option(new, "axis", axis.names[0]) for axis in new.inputs[0] if axis.names[:1] not in ((), ("B",))
        )


def _new_options(old: WrittenLayer, new: WrittenLayer, evidence: Evidence) -> Iterator[Iterable[Edit]]:
    # The options that all classes have are no switches of this one.
    others = [layer.defaults for layer in evidence.layers if class_of(layer) != class_of(new)]
    for key in _unset_options(new):
        if key not in old.defaults and not (others and all(key in defaults for defaults in others)):
            values = _other_truths(new.defaults[key], may_be_bool=key in new.switches)
            yield from (_pinned_everywhere(key, value, new, evidence) for value in values)


def _other_truths(default: str, *, may_be_bool: bool) -> list[bool]:
    return {"True": [False], "False": [True]}.get(default, [False, True] if may_be_bool else [])


_LAYER_RULES = (
    ("its default has changed", _old_defaults),
    ("the size is written out as the old revision resolved it", _resolved_sizes),
    ("the axis is written out as the old revision resolved it", _resolved_axes),
    ("the layout of the output has moved, and is restored", layouts.restored),
    ("an axis of size 1 is no longer broadcast, and is removed", layouts.without_broadcast_axes),
    ("this new option keeps the old behaviour", _new_options),
)


def _paired_calls(before: Evidence, after: Evidence) -> Iterator[tuple[Call, Call]]:
    """Pair the calls from the user's code by their place, and a package's own by their file."""

    def key(call: Call) -> tuple[str, str, float]:
        return call.name, call.file, math.inf if call.is_internal else call.line

    old = {key(call): call for call in reversed(before.calls)}
    new = {key(call): call for call in reversed(after.calls)}
    return ((old[place], new[place]) for place in reversed(new) if place in old)


def _argument(call: Call, name: str, value: str) -> ArgumentEdit:
    return ArgumentEdit(call.name, name, value, call.file, call.line, call.is_from_config)


def changed_arguments(before: Evidence, after: Evidence) -> Iterator[ArgumentEdit]:
    """Yield an edit for each argument that a call leaves out, and that has another value now."""
    for old, new in _paired_calls(before, after):
        # What a package resolves in its own calls mostly follows from the tensors that it passes around.
        then, now = (call.defaults | ({} if new.is_internal else call.resolved) for call in (old, new))
        yield from (_argument(new, name, then[name]) for name in now if then.get(name, now[name]) != now[name])


def _new_arguments(before: Evidence, after: Evidence) -> Iterator[list[Edit]]:
    for old, new in _paired_calls(before, after):
        for name, value in (new.defaults | new.resolved).items():
            if name not in old.defaults | old.resolved and value in ("True", "False"):
                yield [_argument(new, name, repr(value == "False"))]


def _newly_read(before: Evidence, after: Evidence) -> dict[str, str]:
    """Return the settings that only the new build has asked for, each with its default."""
    known = {*before.settings_read, *before.version_settings}
    return {name: text for name, text in after.settings_read.items() if name not in known and "debug" not in name}


def _ignored_settings(before: Evidence, after: Evidence) -> Iterator[Iterable[Edit]]:
    for name in _newly_read(before, after):
        values = _other_truths(after.settings.get(name, "None"), may_be_bool=False)
        yield from ([SettingEdit(name, repr(value))] for value in values)


def _new_settings(before: Evidence, after: Evidence) -> Iterator[Iterable[Edit]]:
    for name, default in (dict.fromkeys(sorted(after.version_settings), "None") | _newly_read(before, after)).items():
        # A net dict's settings with the default None are sizes and rates.
        values = _other_truths(default, may_be_bool=name in after.version_settings or bool(after.calls))
        yield from ([SettingEdit(name, repr(value))] for value in values if name not in after.settings)
