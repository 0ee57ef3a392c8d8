"""Imports run downwards only."""

import ast
import sys

from support import ROOT

STOREYS = [
    {"__main__", "__init__"},
    {"cli", "plugin"},
    {"report", "api"},
    {"jobs"},
    {"bisect", "discovery", "laws", "fuzz"},
    {"runner", "compare", "golden", "corpus"},
    {"sources", "cases", "notation", "configtext", "eviction", "outline"},
    {"snapshot", "settings", "processes", "files"},
    {"errors", "probe", "verify", "options"},
]
LEVEL = {part: level for level, parts in enumerate(STOREYS) for part in parts}
FRAMEWORK = {"returnn", "tensorflow", "numpy", "torch", "tree"}


def imports():
    for path in (ROOT / "shapeguard").rglob("*.py"):
        part = path.relative_to(ROOT / "shapeguard").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from ((part, [*node.module.split("."), alias.name]) for alias in node.names)


def test_imports_run_downwards():
    inner = {(part, name[1]) for part, name in imports() if name[0] == "shapeguard" and name[1] != part}
    assert [(part, other) for part, other in inner if LEVEL[other] <= LEVEL[part]] == []


def test_only_the_probe_imports_the_framework_and_it_imports_nothing_else():
    assert {part for part, name in imports() if name[0] in FRAMEWORK} == {"probe"}
    assert {name[0] for part, name in imports() if part == "probe"} <= FRAMEWORK | sys.stdlib_module_names
