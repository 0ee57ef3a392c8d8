"""Which statements differ between two sources, and which of them have run."""

import os
import textwrap

import pytest

from shapeguard.core.revision import Package
from shapeguard.examine.edits import edits_in
from shapeguard.examine.package_edits import PackageEdits
from shapeguard.probe.server import splicing
from shapeguard.probe.tracking import coverage, footprint  # noqa: F401
from shapeguard.system.store import Store

SOURCE = '''import math

LIMIT = 1


def first(x: int, scale=1):
    """Say what it does."""
    if x < 0:
        return -1
    try:
        y = math.sqrt(x)
    except ValueError:
        y = 0
    return y * scale


class Holder:
    @staticmethod
    def second(x):
        def inner():
            return x + 1

        return [
            x,
            2,
        ]
'''


def run(source, calls):
    """Return the coverage of a module in which `calls` is evaluated."""
    path, names = f"/package/{abs(hash((source, calls)))}/a.py", {}
    # The markers of one content are shared, so each run gets its own.
    content = f"{source}# {calls}\n".encode()
    coverage.note_import(content, path)
    exec(splicing.compiled(content, path, {})[0], names)
    eval(calls, names)
    assert names["first"].__doc__ == "Say what it does."
    return coverage.within(path.removesuffix("/a.py"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x: int", "x: float"),
        ("Say what it does", "Say more"),
        ("y * scale", "(y*scale)  # A remark."),
        ("[\n            x,\n            2,\n        ]", "[x, 2]"),
    ],
)
def test_comments_annotations_and_formatting_are_no_edits(old, new):
    assert old in SOURCE and edits_in("a.py", SOURCE.encode(), SOURCE.replace(old, new).encode()) == []


@pytest.mark.parametrize(
    ("old", "new", "calls", "function", "not_run"),
    [
        ("return -1", "return -2", "first(1)", "first", [9]),
        ("return -1", "return -2", "first(-1)", "first", []),
        ("y * scale", "y / scale", "first(-1)", "first", [14]),
        ("y * scale", "y / scale", "first(1)", "first", []),
        ("y = 0", "y = 1", "first(1)", "first", [13]),
        ("ValueError", "TypeError", "first(1)", "first", [13]),
        ("scale=1", "scale=2", "first(1)", "first", []),
        ("scale=1", "scale=2", "Holder.second(1)", "first", [6]),
        ("x + 1", "x + 2", "Holder.second(1)", "Holder.second", [21]),
        ("2,", "3,", "Holder.second(1)", "Holder.second", []),
        ("2,", "3,", "first(1)", "Holder.second", [23, 24, 25, 26]),
        ("        y = 0\n", "        y = 0\n        y = 0\n", "first(1)", "first", [14]),
        ("LIMIT = 1", "LIMIT = 2", "0", "", []),
    ],
)
def test_an_edit_has_its_function_and_the_lines_that_did_not_run(old, new, calls, function, not_run):
    after = SOURCE.replace(old, new)
    (edit,) = edits_in("a.py", SOURCE.encode(), after.encode())
    sides = run(SOURCE, calls), run(after, calls)
    assert (edit.function, edit.lines_not_run(*sides), bool(edit.lines_run(*sides))) == (function, not_run, not not_run)


def test_a_statement_that_moves_into_a_branch_or_goes_is_an_edit():
    old = "def f(x):\n    if x:\n        a()\n    b()\n"
    for new in (old.replace("    b()", textwrap.indent("b()", 8 * " ")), old.replace("    b()\n", "")):
        assert [edit.function for edit in edits_in("a.py", old.encode(), new.encode())] == ["f"]


@pytest.mark.parametrize("name", ["a.py", "größe.py", os.fsdecode(b"gr\xf6\xdfe.py")])
def test_the_edits_of_a_file_are_parsed_once_for_each_pair_of_contents(tmp_path, monkeypatch, name):
    def found(old, new):
        for side, source in (("old", old), ("new", new)):
            (tmp_path / side / "package").mkdir(parents=True, exist_ok=True)
            (tmp_path / side / "package" / name).write_text(source)
        return PackageEdits(folders, Store(tmp_path / "cache")).of(file)

    folders = {Package("package", ""): (tmp_path / "old", tmp_path / "new")}
    file, edited = f"package/{name}", SOURCE.replace("return -1", "x = -x\n        x += 1")
    pairs = [(SOURCE, edited), (edited, SOURCE), (SOURCE, SOURCE + "# A remark.\n"), (SOURCE, "def (")]
    expected = [edits_in(file, old.encode(), new.encode()) for old, new in pairs]
    assert [found(*pair) for pair in pairs] == expected
    monkeypatch.delattr("ast.parse")
    assert [found(*pair) for pair in pairs] == expected
