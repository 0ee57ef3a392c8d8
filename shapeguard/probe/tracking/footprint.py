"""Records a build's `Footprint`, from the import of its revision on.

The revision's own code reports through its `markers`, and the watcher reports paths. Of all other code, such as the
config, the words are noted.
"""

from __future__ import annotations

import builtins
import linecache
import marshal
import os
import re
import sys
from collections import Counter
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, Callable, Collection, Iterable, Sequence, TypeVar

from ..protocol.footprint import ANY, Footprint, stem_of, words_in
from ..protocol.messages import PackageCopy
from . import audit, inputs, markers, owners

T = TypeVar("T")

_CATCHING = {"except", "suppress", "__exit__"}
_PLAIN_BASES = "builtins", "typing"

class_registries: set[str] = set()
"""The functions that go through modules only to find the subclasses of some class. A loader names those it knows."""

_packages: list[PackageCopy] = []
_opened: Counter[str] = Counter()
"""How often each path was opened, other than for an import."""
_imported: set[str] = set()
_asked: set[str] = set()
_names: set[str] = set()
_listed: set[str] = set()
_signatures: set[str] = set()
_is_incomplete = False


def start(packages: Sequence[PackageCopy]) -> None:
    """Start recording the use of these packages, before they are imported."""
    global _is_incomplete
    _packages[:] = packages
    # Those that the framework imports count as installed, and have no markers.
    _is_incomplete = any(owners.is_installed(package.folder) for package in packages)
    audit.listen(["compile"], _on_compile)
    audit.listen(["object.__getattr__"], _on_inspection)
    audit.listen(["os.fork", *inputs.STARTS_PROGRAM], _on_new_process)
    _watch_line_cache()


def note_path(kind: str, path: str) -> None:
    """Note a path in a copy of a package, with its kind as `protocol.inputs` has it."""
    global _is_incomplete
    if kind == "file":
        _opened[path] += 1
        with inputs.unwatched():
            _is_incomplete |= os.path.realpath(path) != path
    _asked.add(os.path.join(path, ANY) if kind == "list" else stem_of(path))


def note_import(path: str, code: CodeType, read: Callable[[], bytes]) -> None:
    """Note a module that is imported. `read` returns its source."""
    if path.startswith(owners.prefixes(*(package.folder for package in _packages))) and not owners.is_installed(path):
        _opened[path] -= 1
        _imported.add(path)
        _asked.discard(stem_of(path))
    elif _packages and not owners.is_own(path) and not (ANY in _listed and ANY in _signatures):
        # A library that does not know of a package uses it only through its own base classes.
        compiled = marshal.dumps(code) if owners.is_installed(path) else None
        if compiled is None or any(package.name.encode() in compiled for package in _packages):
            _note_code(read())


def note_error(error: BaseException | None) -> None:
    """Note the function that has refused its arguments, if that is what an error or one before it says."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, TypeError) and error.args and isinstance(error.args[0], str):
            _signatures.update(re.findall(r"([\w.]+)\(\)", error.args[0]))
        error = error.__context__


def of_build() -> Footprint | None:
    """Return the footprint so far, or None if the packages may have been used in a way that it does not show."""
    if _is_incomplete or "multiprocessing.popen_spawn_posix" in sys.modules:
        return None
    return Footprint(
        read=_relative([path for path, count in _opened.items() if count > 0]),
        asked=_relative(_asked),
        names=frozenset(() if ANY in _listed else _names),
        listed=frozenset([ANY] if ANY in _listed else _listed),
        signatures=frozenset(_signatures),
    )


def _relative(paths: Collection[str]) -> frozenset[str]:
    pairs = ((path, item) for item in _packages for path in paths if f"{path}/".startswith(item.root + os.sep))
    return frozenset(os.path.relpath(path, package.folder) for path, package in pairs)


def _note_code(source: bytes | str) -> None:
    words = words_in(source.decode(errors="replace") if isinstance(source, bytes) else source)
    _names.update(words)
    _listed.update([ANY] if words & markers.REFLECTION else ())
    _signatures.update([ANY] if words & _CATCHING else ())


def _watch_line_cache() -> None:
    """Count a module as read each time that its source is asked for, unless that is for a line of a traceback."""
    usual = linecache.getlines

    def getlines(path: str, *args: Any, **options: Any) -> Any:
        if path not in _imported:
            return usual(path, *args, **options)
        caller = sys._getframe(1)
        outer = (caller.f_back or caller).f_code
        is_quoted = caller.f_code.co_name == "getline" or outer.co_name == "getframeinfo"
        if inputs.is_watching() and not (is_quoted and owners.is_installed(outer.co_filename)):
            _opened[path] += 1
        with inputs.unwatched():
            return usual(path, *args, **options)

    linecache.getlines = getlines  # type: ignore[assignment]


def _on_compile(event: str, args: tuple[Any, ...]) -> None:
    is_text = isinstance(args[0], (bytes, str))
    if is_text and inputs.is_watching() and not owners.is_installed(owners.caller().f_code.co_filename):
        _note_code(args[0])


def _on_inspection(event: str, args: tuple[Any, ...]) -> None:
    function, attribute = args
    if attribute in ("__code__", "__defaults__", "__kwdefaults__") and isinstance(function, FunctionType):
        path = function.__globals__.get("__file__")
        if path in _imported:
            _signatures.add(function.__qualname__)
            if attribute == "__code__" and not owners.is_installed(audit.raising_frame().f_code.co_filename):
                _opened[path] += 1


def _on_new_process(event: str, args: tuple[Any, ...]) -> None:
    """Give the footprint up if the packages' code may run in another process."""
    global _is_incomplete
    if inputs.is_watching():
        command = args[:2] if len(args) > 1 and "-c" in args[1] else args[:1]
        _is_incomplete |= event == "os.fork" or owners.is_for_the_user() or "python" in repr(command)


def _note_name(name: T) -> T:
    if isinstance(name, str):
        _names.update(name.split("."))
    return name


def _note_passed(function: T) -> T:
    """Count every namespace as listed if this is `getattr` or its like, whose later calls no marker will see.

    It may also be any value in a variable with such a name, as `dir` often is.
    """
    if type(function) in (BuiltinFunctionType, FunctionType, WrapperDescriptorType, MethodWrapperType, type):
        _listed.update([ANY] if getattr(function, "__name__", None) in markers.REFLECTION else ())
    return function


def note_listing(owner: Any, with_inherited: bool = False) -> Any:
    """Note the module or the classes whose members code goes through. An instance's own attributes are none."""
    if sys._getframe(1).f_code.co_name not in class_registries:
        kind = type(owner)
        if issubclass(kind, type) or (with_inherited and not issubclass(kind, ModuleType)):
            _note_classes((owner if issubclass(kind, type) else kind).__mro__)
        elif namespace := _namespace_of(owner):
            # The locals of a class's body have its name as `__qualname__`.
            _listed.add(str(namespace.get("__qualname__", "")).rpartition(".")[2] or str(namespace.get("__name__")))
    return owner


def _note_classes(classes: Iterable[type]) -> None:
    for cls in classes:
        home = inputs.module_attribute(sys.modules.get(cls.__module__), "__file__")
        _listed.update(() if cls is object or (home and owners.is_installed(home)) else [cls.__name__])


def _namespace_of(owner: Any) -> dict[str, Any] | None:
    kind = type(owner)
    if issubclass(kind, ModuleType):
        return {"__name__": object.__getattribute__(owner, "__dict__").get("__name__")}
    if kind is dict:
        return owner if "__name__" in owner or "__qualname__" in owner else None
    return owner.f_globals if kind is FrameType else owner.__globals__ if kind is FunctionType else None


def _note_class(cls: T) -> T:
    """Count a class as listed if code that is not its package's own may look for members in it."""
    bases = cls.__mro__ if isinstance(cls, type) else ()
    own_bases = [base for base in bases if base.__module__ not in _PLAIN_BASES]
    homes = {str(base.__module__).partition(".")[0] for base in own_bases}
    # A named tuple is made from its members, and a base's hook may hand the class to a library.
    is_built_from_members = tuple in bases or any("__init_subclass__" in vars(base) for base in own_bases[1:])
    if len(homes) > 1 or type(cls) is not type or is_built_from_members:
        _note_classes(bases)
    # `isinstance` looks for a protocol's members in any class.
    if any(base.__name__ == "Protocol" for base in bases):
        members = *vars(cls), *(vars(cls).get("__protocol_attrs__") or vars(cls).get("__annotations__", ()))
        _names.update(name for name in members if not name.startswith("__"))
    return cls


setattr(builtins, markers.NAME, _note_name)
setattr(builtins, markers.LISTED, note_listing)
setattr(builtins, markers.PASSED, _note_passed)
setattr(builtins, markers.CLASS, _note_class)
setattr(builtins, markers.CAUGHT, lambda: note_error(sys.exc_info()[1]))
