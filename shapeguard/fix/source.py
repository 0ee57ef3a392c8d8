"""Finds the places in a config's text that write a layer, a setting or a call, and makes splices for them.

LibCST gives the places. A splice replaces one run of bytes, so all other bytes stay as they are.
"""

import ast
import bisect
import codecs
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import libcst
from libcst import metadata

from shapeguard.core.errors import UsageError
from shapeguard.probe.protocol.inventory import SITE_MARKER

_MOST_FRAMES = 15_000


class Splice(NamedTuple):
    start: int
    end: int
    text: str


class ConfigSource:
    def __init__(self, name: str, content: bytes) -> None:
        self._bom = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
        self._bytes = content.removeprefix(self._bom)
        try:
            self.text = self._bytes.decode()
            self._module, self._spans, rendering = _parsed(self.text)
        except UnicodeDecodeError:
            raise UsageError(f"{name} is not UTF-8. Save it as that.") from None
        except libcst.ParserSyntaxError as error:
            raise UsageError(f"{name}, line {error.raw_line} cannot be parsed: {error.message}.") from None
        except RecursionError:
            raise UsageError(
                f"{name} has an expression of thousands of parts, which fix cannot read. Split it."
            ) from None
        self._newline = self._module.default_newline
        self._line_ends = [match.end() for match in re.finditer(rb"\r\n?|\n", self._bytes)]
        # LibCST's places are in its own rendering, which drops a little white space, as in `except Error :`.
        self._printed, self._visible = (
            [match.start() for match in re.finditer(rb"[^\s\\]", code)] for code in (rendering.encode(), self._bytes)
        )
        nodes = sorted(self._spans, key=lambda node: (self._spans[node].start, self._spans[node].length))
        self._dicts = [node for node in nodes if isinstance(node, libcst.Dict)]
        self._calls = [node for node in nodes if isinstance(node, libcst.Call)]
        self._names = Counter(node.value for node in nodes if isinstance(node, libcst.Name))
        self._sites = [node for node in self._dicts if _item(node, "class")]
        self._quote = "'" if self.text.count("'") > self.text.count('"') else '"'

    def spliced(self, splices: Iterable[Splice]) -> str:
        parts, position = [], 0
        for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
            parts += [self._bytes[position:start].decode(), text]
            position = end
        return "".join(parts) + self._bytes[position:].decode()

    def file(self, text: str, comment: str = "") -> str:
        """Return the text, or an edited one, with the file's BOM and any comment as its last line."""
        if comment:
            text += "" if text.endswith(("\n", "\r")) else self._newline
            text += comment + self._newline
        return self._bom.decode() + text

    def added_lines(self, splice: Splice) -> tuple[int, int]:
        """Return the line in which a splice ends, and how many lines it adds."""
        first, last = self._line(splice.start), self._line(splice.end)
        return last, splice.text.count(self._newline) - (last - first)

    @cached_property
    def marked(self) -> str:
        """The text in which each layer tells the probe its site: the number of the dict that has written it."""
        splices = []
        for site, node in enumerate(self._sites):
            start, end = self._span(cast(libcst.DictElement, _item(node, "class")).value)
            splices += [Splice(start, start, f"{SITE_MARKER}("), Splice(end, end, f", {site})")]
        return self.spliced(splices)

    def written(self, source: str) -> str:
        """Return a value's source with the quotes that the config mostly uses."""
        if self._quote == "'" or '"' in source or "\\" in source:
            return source
        return source.replace("'", '"')

    def set_option(self, site: int, keys: Sequence[str], old: str | None, new: str) -> list[Splice]:
        """Return nothing if the site does not write the option."""
        node: libcst.BaseExpression | None = self._sites[site]
        for key in keys[:-1]:
            node = outer.value if isinstance(node, libcst.Dict) and (outer := _item(node, key)) else None
        if not isinstance(node, libcst.Dict):
            return []
        if item := _item(node, keys[-1]):
            return self._replace(item.value, ast.literal_eval(old), ast.literal_eval(new)) if old else []
        return [] if old else [self._add_item(node, keys[-1], new)]

    def add_layer(self, site: int, beside: str, name: str, options: str) -> list[Splice]:
        """Return nothing unless the site is the item `beside` of a dict."""
        for net in self._dicts:
            if (item := _item(net, beside)) and item.value is self._sites[site]:
                return [self._add_after(item, self.written(f"{name!r}: {options}"))]
        return []

    def set_setting(self, name: str, new: str, replaces: str | None) -> list[Splice]:
        """Return nothing unless a statement at the top level assigns the setting, or the one that it replaces."""
        if assignment := self._assignment(name):
            return [Splice(*self._span(assignment.value), self.written(new))]
        assignment = self._assignment(replaces) if replaces else None
        if assignment and self._names[replaces or ""] == 1:
            return [Splice(*self._span(assignment), f"{name} = {self.written(new)}")]
        return []

    def add_argument(self, function: str, line: int | None, name: str, new: str) -> list[Splice]:
        """Pass an argument in the call on a line. Without a line, pass it wherever the config hands the function on."""
        if line is None:
            calls = [call for call in self._calls if call.args and _last_name(call.args[0].value) == function]
            calls = [call for call in calls if _last_name(call.func) in ("build_dict", "partial")]
        else:
            calls = [call for call in self._calls if line in self._lines(call)]
            named = [call for call in calls if _last_name(call.func) in (function, "__init__")]
            # Otherwise it has another name here, as a module that is called has.
            calls = named or [call for call in calls if len(calls) == 1]
        splices = []
        for call in calls:
            given = next((item.value for item in call.args if item.keyword and item.keyword.value == name), None)
            if given is None and not any(isinstance(item.value, libcst.GeneratorExp) for item in call.args):
                splices.append(self._add_last(call, call.args, f"{name}={self.written(new)}"))
            elif given and given.deep_equals(libcst.Name("None")):
                splices.append(Splice(*self._span(given), self.written(new)))
        for node in self._sites if line is None else ():
            if _last_name(cast(libcst.DictElement, _item(node, "class")).value) == function and not _item(node, name):
                splices.append(self._add_item(node, name, new))
        return splices

    def appended(self, lines: Sequence[str]) -> Splice:
        ending = "" if self._bytes.endswith((b"\n", b"\r")) else self._newline
        return Splice(len(self._bytes), len(self._bytes), ending + "".join(line + self._newline for line in lines))

    def _assignment(self, name: str) -> libcst.Assign | None:
        lines = (line for line in reversed(self._module.body) if isinstance(line, libcst.SimpleStatementLine))
        found = (item for line in lines for item in reversed(line.body) if isinstance(item, libcst.Assign))
        wanted = libcst.Name(name)
        return next(
            (item for item in found if len(item.targets) == 1 and item.targets[0].target.deep_equals(wanted)), None
        )

    def _replace(self, node: libcst.BaseExpression, old: Any, new: Any) -> list[Splice]:
        """Replace a value, and of a list only the items that differ, since the others may be expressions."""
        if isinstance(node, libcst.List | libcst.Tuple) and isinstance(new, list | tuple):
            items = [item.value for item in node.elements if isinstance(item, libcst.Element)]
            if isinstance(old, list | tuple) and len(node.elements) == len(items) == len(old) == len(new):
                changed = (each for each in zip(items, old, new, strict=True) if each[1] != each[2])
                return [splice for each in changed for splice in self._replace(*each)]
        return [Splice(*self._span(node), self.written(repr(new)))]

    def _add_item(self, node: libcst.Dict, key: str, value: str) -> Splice:
        text = f"{self.written(repr(key))}: {self.written(value)}"
        # What the caller of a helper passes in `**options` has to win.
        if starred := next((item for item in node.elements if isinstance(item, libcst.StarredDictElement)), None):
            start = self._span(starred)[0]
            return Splice(start, start, f"{text}, ")
        return self._add_last(node, node.elements, text)

    def _add_last(
        self, node: libcst.Dict | libcst.Call, items: Sequence[libcst.BaseDictElement | libcst.Arg], text: str
    ) -> Splice:
        if items:
            return self._add_after(items[-1], text)
        closing = self._span(node, with_parentheses=False)[1] - 1
        return Splice(closing, closing, text)

    def _add_after(self, item: libcst.BaseDictElement | libcst.Arg, text: str) -> Splice:
        """Add an item after another, and on a line of its own if that has one."""
        start, end = self._span(item)[0], self._span(item.value)[1]
        before = self._bytes[max(self._bytes.rfind(ending, 0, start) for ending in (b"\n", b"\r")) + 1 : start]
        if before.strip():
            return Splice(end, end, f", {text}")
        rest = re.compile(rb"[ \t]*,[ \t]*(#[^\r\n]*)?(?=[\r\n])").match(self._bytes, end)
        line = f"{self._newline}{before.decode()}{text}"
        return Splice(rest.end(), rest.end(), f"{line},") if rest else Splice(end, end, f",{line}")

    def _span(self, node: libcst.CSTNode, *, with_parentheses: bool = True) -> tuple[int, int]:
        """Return where a node starts and ends."""
        parts = (*getattr(node, "lpar", ()), node, *getattr(node, "rpar", ())) if with_parentheses else (node,)
        first, last = parts[0], parts[-1]
        start, end = self._spans[first].start, self._spans[last].start + self._spans[last].length
        before, within = bisect.bisect_left(self._printed, start), bisect.bisect_left(self._printed, end)
        return self._visible[before], self._visible[within - 1] + 1

    def _line(self, position: int) -> int:
        return bisect.bisect(self._line_ends, position) + 1

    def _lines(self, node: libcst.CSTNode) -> range:
        start, end = self._span(node)
        return range(self._line(start), self._line(end) + 1)


def _parsed(text: str) -> tuple[libcst.Module, Mapping[libcst.CSTNode, metadata.CodeSpan], str]:
    """Return the tree, the place of each node, and the rendering that those places are in."""
    # Each further part of a sum or of a string takes a few frames.
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, _MOST_FRAMES))
    try:
        module = libcst.parse_module(text)
        spans = metadata.MetadataWrapper(module, unsafe_skip_copy=True).resolve(metadata.ByteSpanPositionProvider)
        return module, spans, module.code
    finally:
        sys.setrecursionlimit(usual)


def _item(node: libcst.Dict, key: str) -> libcst.DictElement | None:
    items = (item for item in reversed(node.elements) if isinstance(item, libcst.DictElement))
    return next((item for item in items if _text(item.key) == key), None)


def _text(node: libcst.BaseExpression) -> object:
    return node.evaluated_value if isinstance(node, libcst.SimpleString) else None


def _last_name(node: libcst.BaseExpression) -> str:
    """Return `C` for `a.b.C`, also if that is a string."""
    name = node.attr if isinstance(node, libcst.Attribute) else node
    return name.value if isinstance(name, libcst.Name) else str(_text(node)).rpartition(".")[2]
