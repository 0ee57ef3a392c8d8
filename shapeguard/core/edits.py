"""The edits that `fix` makes to a config. Each value in them is Python source."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

LayerPath = tuple[str, ...]
"""The keys that lead from a net dict to a layer, such as `("output", "unit", "att")`."""


@dataclass(frozen=True)
class OptionEdit:
    """Sets an option of a layer, in each network in which it has this class and the `old` value."""

    layer: str
    path: LayerPath
    layer_class: str
    keys: tuple[str, ...]
    """The option, and for one such as `unit_opts` the key inside it."""
    old: str | None
    """None if the layer lacks it."""
    new: str
    reason: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{'.'.join(self.keys)}={textwrap.shorten(self.new, 60)} in {self.layer}"


@dataclass(frozen=True)
class NewLayer:
    layer: str
    path: LayerPath
    beside: LayerPath
    """The layer of the same net after which it is written."""
    new: str
    reason: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"the new layer {self.layer}: {self.new}"


@dataclass(frozen=True)
class SettingEdit:
    name: str
    new: str
    replaces: str | None = None
    """A setting that is no longer read with this one."""
    reason: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.name} = {self.new}"


@dataclass(frozen=True)
class ArgumentEdit:
    """Passes a further keyword argument to a function or a class."""

    function: str
    name: str
    new: str
    file: str
    line: int
    is_in_config: bool
    """The place of the call. A config can also pass arguments through a call elsewhere, as with `rf.build_dict`."""
    reason: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.name}={self.new} in {self.function}()"


Edit = OptionEdit | NewLayer | SettingEdit | ArgumentEdit
Edits = tuple[Edit, ...]


def combined(edits: Edits, later: Iterable[Edit]) -> Edits:
    """Add edits that apply to the edited config, so that all of them apply to the original."""
    result = list(edits)
    for edit in later:
        index = next((index for index, earlier in enumerate(result) if _continues(edit, earlier)), None)
        if index is not None:
            result[index] = replace(result[index], new=edit.new, reason=edit.reason)
        elif edit not in result:
            result.append(edit)
    return tuple(result)


def _continues(edit: Edit, earlier: Edit) -> bool:
    if isinstance(edit, OptionEdit) and isinstance(earlier, OptionEdit):
        return edit == replace(earlier, old=earlier.new, new=edit.new)
    return isinstance(edit, SettingEdit) and isinstance(earlier, SettingEdit) and edit.name == earlier.name
