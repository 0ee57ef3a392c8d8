"""Finds the part of a patch that touches given layer classes, named by `layer_class` or as Python classes."""

import ast
import difflib
from collections.abc import Collection, Iterator
from pathlib import Path


def changed_files(before: Path, after: Path) -> list[str]:
    """Return the Python files that differ between two folders that each hold the package."""
    names = {path.relative_to(tree).as_posix() for tree in (before, after) for path in tree.rglob("*.py")}
    return sorted(name for name in names if _read(before / name) != _read(after / name) and "_setup_info" not in name)


def hunks(before: Path, after: Path, layer_classes: Collection[str]) -> str:
    """Return a unified diff of just the Python classes that implement the given layer classes."""
    return "\n".join(
        line
        for name in changed_files(before, after)
        for line in _file_hunks(name, _read(before / name), _read(after / name), layer_classes)
    )


def touched_classes(before: Path, after: Path, layer_classes: Collection[str]) -> list[str]:
    """Return those of the layer classes whose own code differs, apart from comments and docstrings."""
    touched: set[str] = set()
    for name in changed_files(before, after):
        old, new = (
            {key: _code(node) for key, node in _classes(_read(tree / name)).items()} for tree in (before, after)
        )
        touched |= {key for key in old.keys() & new.keys() if old[key] != new[key]}
    return sorted(touched & set(layer_classes))


def _code(node: ast.ClassDef) -> str:
    for part in ast.walk(node):
        if isinstance(part, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(part):
            del part.body[0]
    return ast.dump(node)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _file_hunks(name: str, old: str, new: str, layer_classes: Collection[str]) -> Iterator[str]:
    if not any(layer_class in old or layer_class in new for layer_class in layer_classes):
        return
    old_spans, new_spans = _spans(old, layer_classes), _spans(new, layer_classes)
    heading = [f"--- a/{name}", f"+++ b/{name}"]
    for class_name in {**old_spans, **new_spans}:
        one, other = old_spans.get(class_name, slice(0, 0)), new_spans.get(class_name, slice(0, 0))
        a, b = old.split("\n")[one], new.split("\n")[other]
        for group in difflib.SequenceMatcher(None, a, b, autojunk=False).get_grouped_opcodes():
            yield from heading
            heading = []
            (_, i, _, j, _), (_, _, i_end, _, j_end) = group[0], group[-1]
            yield f"@@ -{one.start + i + 1},{i_end - i} +{other.start + j + 1},{j_end - j} @@ class {class_name}"
            for tag, i, i_end, j, j_end in group:
                yield from ((" " if tag == "equal" else "-") + line for line in a[i:i_end])
                yield from ("+" + line for line in b[j:j_end] if tag != "equal")


def _spans(source: str, layer_classes: Collection[str]) -> dict[str, slice]:
    nodes = (node for name, node in _classes(source).items() if name in layer_classes)
    return {node.name: slice(node.lineno - 1, node.end_lineno) for node in nodes}


def _classes(source: str) -> dict[str, ast.ClassDef]:
    """Return a module's classes by their names, and also by their `layer_class`."""
    try:
        module = ast.parse(source)
    except SyntaxError:
        return {}
    classes = {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}
    for node in list(classes.values()):
        for statement in node.body:
            match statement:
                case ast.Assign([ast.Name("layer_class"), *_], ast.Constant(name)):
                    classes[str(name)] = node
    return classes
