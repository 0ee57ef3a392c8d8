"""Writes edits into a config: at the place that writes the layer or the setting, or else in a block at the end."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from shapeguard.core.edits import ArgumentEdit, Edit, Edits, NewLayer, OptionEdit, SettingEdit
from shapeguard.fix.evidence import Evidence, class_of, source_of
from shapeguard.fix.source import ConfigSource, Splice
from shapeguard.probe.protocol.inventory import WrittenLayer

_HEADING = "# Added by shapeguard fix, to keep the model as it was."
_PATCH = """\
def {name}(net_dict):
    # A row has the keys that lead to a layer, its class, an option, the value that this has so far, and its new value.
    for path, kind, option, old, new in [
{rows}
    ]:
        part = net_dict
        for key in path:
            part = part.get(key) if isinstance(part, dict) else None
        if isinstance(part, dict) and part.get("class", kind) == kind and part.get(option) == old:
            part[option] = new
    return net_dict
"""
# A config may define each of these for some tasks only.
_FOR_NETWORK = """\
if globals().get("network"):
    network = {name}(network)"""
_FOR_PRETRAIN = """\
if isinstance(globals().get("pretrain"), dict) and callable(pretrain.get("construction_algo")):
    {name}_algo = pretrain["construction_algo"]
    pretrain["construction_algo"] = lambda idx, net_dict: {name}({name}_algo(idx=idx, net_dict=net_dict))"""
_FOR_GET_NETWORK = """\
if globals().get("get_network"):
    {name}_getter = get_network
    get_network = lambda *args, **kwargs: {name}({name}_getter(*args, **kwargs))"""


class Drafter:
    def __init__(self, source: ConfigSource, original: Evidence) -> None:
        """`original` is from the builds of the source's marked text."""
        self._source, self._original = source, original
        self._overwritten: set[Edit] = set()
        self._by_site: dict[int | None, list[WrittenLayer]] = defaultdict(list)
        for layer in original.layers:
            self._by_site[layer.site].append(layer)

    def text(self, edits: Edits) -> str:
        return self._source.spliced(self._splices(edits))

    def original_lines(self, edits: Edits) -> Callable[[int], int]:
        """Return a function that gives the original's line for one of the draft."""
        added = sorted(self._source.added_lines(splice) for splice in self._splices(edits))

        def original(line: int) -> int:
            for after, count in added:
                line = max(line - count, after) if line > after else line
            return line

        return original

    def _splices(self, edits: Edits) -> list[Splice]:
        splices: list[Splice] = []
        settings: list[str] = []
        rows: list[OptionEdit | NewLayer] = []
        for edit in edits:
            in_place = [] if edit in self._overwritten else self._in_place(edit, edits)
            splices += in_place
            if not in_place and isinstance(edit, SettingEdit):
                remark = f"  # {edit.reason}" if edit.reason else ""
                settings.append(f"{edit.name} = {self._source.written(edit.new)}{remark}")
            elif not in_place and isinstance(edit, OptionEdit | NewLayer):
                rows.append(edit)
        if block := [*settings, *self._patch(rows)]:
            splices.append(self._source.appended(["", _HEADING, *block]))
        return list(dict.fromkeys(splices))

    def can_write(self, edit: Edit) -> bool:
        """Return False for an argument that only other code passes."""
        return not isinstance(edit, ArgumentEdit) or bool(self._in_place(edit, ()))

    def moves_overwritten(self, edits: Edits, built: Evidence) -> bool:
        """Move the edits that later code has undone in a build to the end. Return whether there were any."""
        lacking = {edit for edit in edits if _is_lacking(edit, built)} - self._overwritten
        self._overwritten |= lacking
        return bool(lacking)

    def _in_place(self, edit: Edit, edits: Edits) -> list[Splice]:
        source = self._source
        if isinstance(edit, SettingEdit):
            return source.set_setting(edit.name, edit.new, edit.replaces)
        if isinstance(edit, ArgumentEdit):
            line = edit.line if edit.is_in_config else None
            return source.add_argument(edit.function.rpartition(".")[2], line, edit.name, edit.new)
        if isinstance(edit, NewLayer):
            sites = {layer.site for layer in self._original.by_path.get(edit.beside, ())}
        else:
            sites = {layer.site for layer in self._original.by_path.get(edit.path, ()) if _applies(edit, layer)}
        found = [[] if site is None else self._at_site(site, edit, edits) for site in sites]
        return [splice for splices in found for splice in splices] if all(found) else []

    def _at_site(self, site: int, edit: OptionEdit | NewLayer, edits: Edits) -> list[Splice]:
        """Return nothing if the site also writes a layer that needs another edit, or none."""
        if isinstance(edit, NewLayer):
            return self._source.add_layer(site, edit.beside[-1], edit.path[-1], edit.new)
        alike = [item for item in edits if isinstance(item, OptionEdit) and _effect(item) == _effect(edit)]
        needs_it = (any(_applies(item, layer) for item in alike) for layer in self._by_site[site])
        return self._source.set_option(site, edit.keys, edit.old, edit.new) if all(needs_it) else []

    def _patch(self, edits: Sequence[OptionEdit | NewLayer]) -> Iterator[str]:
        if not edits:
            return
        name = "keep_model"
        while name in self._source.text:
            name += "_too"
        rows = "\n".join(f"        {self._source.written(_row(edit))}," for edit in edits)
        builds = self._original.inventories
        uses = [
            (_FOR_NETWORK, any(item.settings.get("network") == "..." for item in builds)),
            (_FOR_PRETRAIN, any(item.has_pretrain_callback for item in builds)),
            (_FOR_GET_NETWORK, any(item.settings.get("get_network") == "..." for item in builds)),
        ]
        parts = ["", _PATCH, *(text for text, applies in uses if applies)]
        yield from "\n".join(parts).format(name=name, rows=rows).split("\n")


def _applies(edit: OptionEdit, layer: WrittenLayer) -> bool:
    return (layer.path, class_of(layer)) == (edit.path, edit.layer_class) and source_of(layer, edit.keys) == edit.old


def _effect(edit: OptionEdit) -> object:
    return edit.keys, edit.old, edit.new


def _row(edit: OptionEdit | NewLayer) -> str:
    *path, key = edit.path if isinstance(edit, NewLayer) else (*edit.path, *edit.keys)
    kind, old = (None, None) if isinstance(edit, NewLayer) else (edit.layer_class, edit.old)
    return f"({path!r}, {kind!r}, {key!r}, {old}, {edit.new})"


def _is_lacking(edit: Edit, built: Evidence) -> bool:
    if isinstance(edit, SettingEdit):
        # The inventory has only the settings that are no containers.
        values = (item.settings.get(edit.name) for item in built.inventories if item.settings)
        return any(value not in (edit.new, "...") for value in values)
    if isinstance(edit, NewLayer):
        return len(built.by_path.get(edit.path, ())) < len(built.by_path.get(edit.beside, ()))
    if isinstance(edit, OptionEdit):
        return any(_applies(edit, layer) for layer in built.by_path.get(edit.path, ()))
    return False
