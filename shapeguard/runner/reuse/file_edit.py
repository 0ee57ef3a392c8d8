"""Compares two versions of a Python file, and finds what a build must have used for the edit to matter to it.

The two are walked side by side. Inside a function, a build behaves as before until it enters a run of statements that
differs. Outside, a definition that has no effect of its own matters only through its name. Anything else matters to
every build that imports the file, and so does all that is in doubt.
"""

import ast
import builtins
import difflib
import functools
import operator
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from shapeguard.probe.protocol.runs import BLOCKS, FUNCTIONS, first_line, runs_of
from shapeguard.runner.reuse import syntax
from shapeguard.runner.reuse.sections import Shift, parsed, without_shared

ON_IMPORT = 1
"""The bit of line 0, which stands for all that importing a file runs."""
DOCSTRING = "__doc__"
ANNOTATIONS = "__annotations__"
_PLAIN_DECORATORS = "property", "classmethod", "staticmethod"


@dataclass
class FileEdit:
    """Lines are given as numbers with a bit for each, as in `Build.coverage`."""

    lines: int = 0
    """The old lines whose running makes the edit matter."""
    names: set[str] = field(default_factory=set)
    """What is defined anew, otherwise or no longer."""
    owners: set[str] = field(default_factory=set)
    """The classes that hold those names. The empty name stands for the module."""
    signatures: set[str] = field(default_factory=set)
    """The functions that take other arguments, by their qualified names."""
    shifts: list[Shift] = field(default_factory=list)
    heirs: list[tuple[int, int]] = field(default_factory=list)
    """For the other sections: an old line, and the new lines that run if it does."""
    _inherited: dict[int, int] = field(default_factory=dict)

    def moved(self, lines: int) -> int:
        """Return where the lines that ran are now. If the edit matters to the build, this is only a guess."""
        found = sum((lines >> old & (1 << length) - 1) << new for old, new, length in self.shifts)
        guards = lines & self._guards
        # Most builds run the same lines of the edited sections.
        if guards not in self._inherited:
            self._inherited[guards] = functools.reduce(
                operator.or_, (new for old, new in self.heirs if guards & old), 0
            )
        return found | self._inherited[guards]

    @functools.cached_property
    def _guards(self) -> int:
        return functools.reduce(operator.or_, (old for old, _ in self.heirs), 0)


def between(old: bytes, new: bytes, python: tuple[int, int]) -> FileEdit:
    """Compare two sources that this version of Python is to run."""
    *sources, shifts = without_shared(old, new)
    before, after = (parsed(source, python) for source in sources)
    if not (before and after and _compiles(after)):
        return FileEdit(ON_IMPORT, shifts=shifts)
    walk = _Walk(FileEdit(shifts=shifts), after)
    walk.scope(before.body, after.body, ())
    if syntax.encoding(old) != syntax.encoding(new):
        walk.edit.lines |= ON_IMPORT
    return walk.edit


def _compiles(module: ast.Module) -> bool:
    """Return whether there is none of the errors that show only past the parser."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(compile(module, "edit", "exec", dont_inherit=True))
    except (SyntaxError, ValueError, RecursionError):
        return False


class _Walk:
    def __init__(self, edit: FileEdit, module: ast.Module) -> None:
        self.edit = edit
        imports = [item for item in module.body if isinstance(item, ast.Import | ast.ImportFrom)]
        self._imported = {alias.asname or alias.name: item.lineno for item in imports for alias in item.names}
        self._evaluates_annotations = not any(
            getattr(item, "module", None) == "__future__" and alias.name == "annotations"
            for item in imports
            for alias in item.names
        )

    def scope(self, old: list[Any], new: list[Any], classes: tuple[ast.ClassDef, ...]) -> None:
        """Compare a block outside of functions, which lies in these classes."""
        for is_paired, removed, added in _aligned(old, new, _definition_key):
            if not is_paired:
                for item in (*old[removed], *new[added]):
                    self._define(item, classes)
                for node in (inner for item in old[removed] for inner in ast.walk(item)):
                    self.edit.lines |= _entry(node) if isinstance(node, FUNCTIONS) else 0
                continue
            for one, other in zip(old[removed], new[added], strict=True):
                if isinstance(one, FUNCTIONS):
                    self._header(one, other, classes)
                    self._function(one, other)
                elif syntax.is_comment(one) and one.value.value != other.value.value:
                    self._name(DOCSTRING, classes)
                for name in BLOCKS if not isinstance(one, FUNCTIONS) else ():
                    inner = (*classes, one) if isinstance(one, ast.ClassDef) else classes
                    if not (name == "body" and syntax.is_for_type_checkers(one)):
                        self.scope(getattr(one, name, []), getattr(other, name, []), inner)

    def _define(self, statement: ast.AST, classes: tuple[ast.ClassDef, ...]) -> None:
        """Note a statement outside of functions that only one side has."""
        names = self._only_names(statement)
        if names is None:
            self.edit.lines |= ON_IMPORT
        for name in names or ():
            self._name(name, classes)

    def _name(self, name: str, classes: tuple[ast.ClassDef, ...]) -> None:
        # Python itself looks for the special names, and a class's decorator may look for any.
        is_special = name.startswith("__") and name.endswith("__") and name not in (DOCSTRING, ANNOTATIONS)
        if is_special or (classes and classes[-1].decorator_list):
            self.edit.lines |= ON_IMPORT
        self.edit.names.add(name)
        self.edit.owners.add(classes[-1].name if classes else "")

    def _only_names(self, statement: ast.AST) -> list[str] | None:
        """Return the names that a statement binds, if it cannot fail and does nothing else."""
        match statement:
            case ast.Pass():
                return []
            case ast.Expr(ast.Constant()):
                return [DOCSTRING]
            case ast.FunctionDef() | ast.AsyncFunctionDef() if _has_plain_decorators(statement):
                return [statement.name] if all(map(self._is_inert, self._evaluated(statement))) else None
            case ast.ClassDef(name, bases=[], keywords=[], decorator_list=[]):
                return None if None in map(self._only_names, statement.body) else [name]
            case ast.Assign([ast.Name(name)], value) if syntax.is_literal(value):
                return [name]
            case ast.AnnAssign(ast.Name(name), hint, value) if value is None or syntax.is_literal(value):
                return [name, ANNOTATIONS] if not self._evaluates_annotations or self._is_inert(hint) else None
        return None

    def _evaluated(self, function: Any) -> list[ast.expr]:
        """Return the expressions that a function's definition evaluates."""
        arguments = syntax.arguments(function)
        hints = [function.returns, *(item.annotation for item in arguments)] if self._evaluates_annotations else []
        return [item for item in (*function.args.defaults, *function.args.kw_defaults, *hints) if item]

    def _is_inert(self, value: ast.expr) -> bool:
        if isinstance(value, ast.Name):
            return self._imported.get(value.id, value.lineno) < value.lineno or hasattr(builtins, value.id)
        return syntax.is_literal(value)

    def _header(self, old: Any, new: Any, classes: tuple[ast.ClassDef, ...]) -> None:
        """Compare what can be seen of a function without running its body."""
        one, other = (syntax.code((item.args, item.returns, syntax.scope_of(item).is_generator)) for item in (old, new))
        has_other_docstring = ast.get_docstring(old, clean=False) != ast.get_docstring(new, clean=False)
        if has_other_docstring:
            self.edit.names.add(DOCSTRING)
        if (one != other or has_other_docstring) and not _has_plain_decorators(old):
            self.edit.lines |= ON_IMPORT
        elif one != other:
            sides = [{syntax.code(value): value for value in self._evaluated(item)} for item in (old, new)]
            values = ({**sides[0], **sides[1]}[key] for key in sides[0].keys() ^ sides[1].keys())
            # A generator can be called without being entered.
            is_plain = all(map(self._is_inert, values)) and not syntax.scope_of(old).is_generator
            self.edit.lines |= _entry(old) if is_plain else ON_IMPORT
            self.edit.signatures.add(".".join(item.name for item in (*classes, old)))
            if syntax.annotations(old) != syntax.annotations(new):
                self.edit.names.add(ANNOTATIONS)

    def _function(self, old: Any, new: Any) -> None:
        if syntax.names_resolve_otherwise(old, new):
            self.edit.lines |= _entry(old)
        self._block(old, new, "body", _entry(old))

    def _block(self, old: Any, new: Any, name: str, outer: int) -> None:
        """Compare one block of two statements in a function. `outer` is a line that has run if control gets there."""
        before, after = getattr(old, name, []), getattr(new, name, [])
        has_runs = name not in ("handlers", "cases") and not isinstance(old, ast.ClassDef)
        # For each statement, and for the end of the block, a line that has run if control gets there.
        guards = [1 << run.last for run in runs_of(before, old) for _ in run.statements] if has_runs else []
        guards += [guards[-1] if guards else outer] * (len(before) + 1 - len(guards))
        starts = {run.statements[0]: _lines(run.first, run.last) for run in runs_of(after, new)} if has_runs else {}
        for is_paired, removed, added in _aligned(before, after, _statement_key):
            if not is_paired:
                self.edit.lines |= (guard := guards[removed.start])
                self.edit.heirs += ((guard, starts.get(item, 0) | _all_lines(item)) for item in after[added])
                continue
            for one, other, guard in zip(before[removed], after[added], guards[removed], strict=True):
                self.edit.heirs += [(guard, starts[other])] if other in starts else []
                if isinstance(one, FUNCTIONS):
                    self._function(one, other)
                for inner in BLOCKS if not isinstance(one, FUNCTIONS) else ():
                    if getattr(one, inner, None) or getattr(other, inner, None):
                        self._block(one, other, inner, guard)


def _aligned(old: list[Any], new: list[Any], key: Callable[[Any], str]) -> Iterator[tuple[bool, slice, slice]]:
    """Yield stretches of two blocks, each after whether their statements pair up."""
    matcher = difflib.SequenceMatcher(None, list(map(key, old)), list(map(key, new)), autojunk=False)
    return ((tag == "equal", slice(*ends[:2]), slice(*ends[2:])) for tag, *ends in matcher.get_opcodes())


def _statement_key(node: Any) -> str:
    if isinstance(node, FUNCTIONS):
        return syntax.code(
            (syntax.own_code(node), ast.get_docstring(node, clean=False), syntax.scope_of(node).is_generator)
        )
    return "comment" if syntax.is_comment(node) else syntax.own_code(node)


def _definition_key(node: Any) -> str:
    if isinstance(node, FUNCTIONS):
        return syntax.code((type(node).__name__, node.name, node.decorator_list, getattr(node, "type_params", [])))
    return _statement_key(node)


def _has_plain_decorators(function: Any) -> bool:
    return all(getattr(item, "id", None) in _PLAIN_DECORATORS for item in function.decorator_list)


def _entry(function: Any) -> int:
    return 1 << runs_of(function.body, function)[0].last


def _all_lines(node: Any) -> int:
    return _lines(first_line(node), node.end_lineno) if hasattr(node, "lineno") else 0


def _lines(first: int, last: int) -> int:
    return (2 << last) - (1 << first)
