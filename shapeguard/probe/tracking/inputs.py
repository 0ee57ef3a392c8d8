"""Records what a revision's import and a build read outside the revision. `protocol.inputs` names these inputs."""

from __future__ import annotations

import contextlib
import itertools
import os
import pathlib
import re
import sys
import traceback
from types import CodeType
from typing import Any, Callable, Iterator, Sequence

from ..protocol import inputs
from ..protocol.messages import LISTING, PackageCopy
from . import audit, owners

STARTS_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_OF_THE_SYSTEM = owners.prefixes("/lib", "/lib64", "/run", "/usr/lib", "/usr/lib64", "/usr/share", "/var")
_PREFIXES_READ = {"sisyphus.global_settings": "SIS_"}
"""The modules that go through the whole environment, and use only the variables with this prefix."""
_MAPPED_PATH = re.compile(b" (/.*)")

_is_paused = True


def is_watching() -> bool:
    return not _is_paused


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    global _is_paused
    was_paused, _is_paused = _is_paused, True
    try:
        yield
    finally:
        _is_paused = was_paused


def module_attribute(module: object, name: str) -> Any:
    """Read an attribute without running the code of a lazy module."""
    try:
        return object.__getattribute__(module, "__dict__").get(name)
    except AttributeError:
        return None


def absolute(path: Any) -> str | None:
    """Return the absolute path for an argument of a file operation. An audit hook must not make that operation fail."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        return None
    name = os.fsdecode(path)
    try:
        return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
    except FileNotFoundError:
        return None


class Watcher:
    """Notes files that are read, listed or asked about, modules that are looked for or loaded, and variables.

    The server creates it, and each fork goes on from what its parent has noted.
    """

    def __init__(self, cache: str) -> None:
        self.states: dict[str, str] = {}
        self.looked_for: set[tuple[str, str]] = set()
        self.importers: set[str] = set()
        """See `Build` for these two."""
        self.new_files: set[str] = set()
        """What was first read or loaded outside the revision since this was last cleared."""
        self.imported: set[str] = set()
        """The top-level modules that the user's code or the revision's was the first to ask for."""
        self.modules: list[str] = []
        """The names of the modules that were loaded after the framework."""
        self._cache, self._mirror = cache, os.devnull
        self._seen: set[tuple[str, str]] = set()
        self._files: set[str] = set()
        self._unlisted: set[str] = set()
        self._mapped: set[bytes] = set()
        self._copying: set[tuple[CodeType, int]] = set()
        self._roots: tuple[str, ...] = ()
        self._ignored: tuple[str, ...] = ()
        self.pause()
        self.modules, self.new_files = [], set()

    def start(self, packages: Sequence[PackageCopy], scratch: str, on_own_path: Callable[[str, str], None]) -> None:
        """`on_own_path` is told of each use of a path in the copies of the packages, after the kind of that use."""
        self._tested, self._on_own_path = [item for item in packages if item.is_tested], on_own_path
        self._roots = owners.prefixes(*(item.root for item in packages))
        ours = (os.path.join(self._cache, part) for part in ("bytecode", "ops"))
        self._ignored = owners.prefixes(*ours, scratch, "/proc", "/sys", "/dev/fd", "/dev/pts")
        audit.listen(["open"], self._on_open)
        audit.listen(["os.listdir", "os.scandir"], self._on_listing)
        audit.listen(["sqlite3.connect", "ctypes.dlopen"], self._on_native_open)
        audit.listen(STARTS_PROGRAM, self._on_program)
        sys.meta_path.insert(0, self)
        for name in ("stat", "lstat", "access"):
            self._watch_function(name)
        self._watch_variables()
        self.resume(self._mirror)

    def resume(self, mirror: str) -> None:
        """`mirror` stands for the file system's root: see `server.workdir`."""
        global _is_paused
        if "h5py" in sys.modules:
            self._watch_hdf(sys.modules["h5py"].File)
        self._mirror, _is_paused = mirror, False

    def pause(self) -> None:
        """Stop noting, and add the modules and shared libraries that were loaded since the last pause."""
        global _is_paused
        _is_paused = True
        names, mapped = _new_modules(), _mapped_files() - self._mapped
        self.modules += names
        self._mapped |= mapped
        loaded = [module_attribute(sys.modules.get(name), "__file__") for name in names]
        for path in (*loaded, *(path for path in map(os.fsdecode, mapped) if not path.startswith(_OF_THE_SYSTEM))):
            if isinstance(path, str) and os.path.isabs(path) and not owners.is_own(path):
                self._unlisted.update(() if path.startswith(self._roots + self._ignored) else [path])
        if unlisted := self._unlisted - self._files:
            self.states.update([inputs.list_libraries(unlisted, os.path.join(self._cache, "libraries"))])
            self._files |= unlisted
            self.new_files |= unlisted
        self._unlisted.clear()

    def note(self, kind: str, name: str = "") -> None:
        key = inputs.key_of(kind, name)
        if not _is_paused and key not in self.states:
            with unwatched():
                self.states[key] = inputs.state(key, {})

    def note_mentions(self, text: str) -> None:
        """Note the paths of partial copies in a command or an error. Other programs and compiled code read unseen."""
        for package in (item for item in self._tested if item.is_partial):
            for found in re.findall(re.escape(package.root) + r"((?:/[^\s'\";:|<>()]*)?)", text):
                path = os.path.normpath(found or "/").lstrip("/")
                # A file may name others beside it.
                places = path, os.path.join(path, LISTING), os.path.join(os.path.dirname(path), LISTING)
                self.looked_for.update((package.name, place) for place in places)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        """Note where a module is looked for, since one that appears there later would be imported."""
        importer = owners.caller().f_code.co_filename
        if path is None and not owners.is_installed(importer):
            self.imported.add(name)
        others = [item for item in self._tested if not importer.startswith(item.root + os.sep)]
        for package in (item for item in self._tested if item.is_partial and name.startswith(item.name + ".")):
            self.importers.update([importer] if package in others else ())
            # Without the whole name, each missing level of it would take a build.
            stem = os.path.join(package.folder, *_module_being_imported(name).split("."))
            for place in (stem, stem + ".py"):
                self._note_path("exists", place)
        # A config's own modules are no part of a revision, even if they lie in the same repository.
        closed = () if path else [item.folder for item in self._tested if item.is_partial or item in others]
        for folder in path or sys.path:
            if isinstance(folder, str) and folder not in closed:
                stem = os.path.join(folder, name.rpartition(".")[2])
                places = stem, stem + ".py", os.path.join(stem, "__init__.py")
                if not owners.is_installed(folder):
                    for place in places:
                        self._note_path("exists", place)
                elif path and not _is_paused and not any(map(_exists, places[:2])):
                    # The cache's key has what lies at the top of an installation, and no more.
                    self.note("exists", stem)
                    self.note("exists", stem + ".py")

    def _watch_function(self, name: str) -> None:
        usual = getattr(os, name)

        def watched(path: Any, *args: Any, **options: Any) -> Any:
            if options.get("dir_fd") is None:
                self._note_path("exists", path)
            return usual(path, *args, **options)

        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if usual in supporting:
                supporting.add(watched)
        setattr(os, name, watched)
        # Until Python 3.11, pathlib keeps the functions that it has found on import.
        accessor = getattr(pathlib, "_NormalAccessor", None)
        if getattr(accessor, name, None) is usual:
            setattr(accessor, name, staticmethod(watched))

    def _watch_variables(self) -> None:
        environ: Any = type(os.environ)
        usual_getitem, usual_iter = environ.__getitem__, environ.__iter__

        def watched_getitem(mapping: Any, name: Any) -> Any:
            frame = owners.environ_reader()
            if isinstance(name, (str, bytes)) and (frame.f_code, frame.f_lasti) not in self._copying:
                self.note("env", os.fsdecode(name))
            return usual_getitem(mapping, name)

        def watched_iter(mapping: Any) -> Any:
            frame = owners.environ_reader()
            self._copying.add((frame.f_code, frame.f_lasti))
            # RETURNN and Python copy the whole environment for their subprocesses, and depend on none of it for that.
            if owners.is_own(frame.f_code.co_filename):
                is_used = owners.is_for_the_user()
            else:
                is_used = not frame.f_code.co_filename.startswith(tuple(owners.library_folders))
            if is_used:
                self.note("environ", _PREFIXES_READ.get(str(frame.f_globals.get("__name__")), ""))
            return usual_iter(mapping)

        environ.__getitem__, environ.__iter__ = watched_getitem, watched_iter

    def _watch_hdf(self, file_class: Any) -> None:
        """Note the files that h5py opens. It does so from C, where no audit event is raised."""
        usual = file_class.__init__

        def initialize(file: Any, name: Any, *args: Any, **options: Any) -> None:
            self._note_path("file", name)
            usual(file, name, *args, **options)

        file_class.__init__ = initialize

    def _on_open(self, event: str, args: tuple[Any, ...]) -> None:
        is_replaced, is_read = args[2] & os.O_TRUNC, args[2] & os.O_ACCMODE != os.O_WRONLY
        if is_read and not is_replaced:
            self._note_path("file", args[0])
        elif path := absolute(args[0]):
            # What the build writes itself is no input.
            self._seen.update((kind, path) for kind in (("exists", "file") if is_replaced else ("exists",)))

    def _on_listing(self, event: str, args: tuple[Any, ...]) -> None:
        if "importlib" not in audit.raising_frame().f_code.co_filename:
            self._note_path("list", args[0] or ".")

    def _on_native_open(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect" or os.sep in str(args[0]):
            self._note_path("file", args[0])

    def _on_program(self, event: str, args: tuple[Any, ...]) -> None:
        if owners.is_for_the_user():
            self.note("command")
        if not _is_paused:
            self.note_mentions(repr(args[:3]))

    def _note_path(self, kind: str, path: Any) -> None:
        given = None if _is_paused else absolute(path)
        if given and f"{given}/".startswith(self._roots):
            self._on_own_path(kind, os.path.normpath(given))
        if given is None or (kind, given) in self._seen:
            return
        self._seen.add((kind, given))
        name = os.path.normpath(given)
        # After a link, `..` leads elsewhere than the name suggests.
        whole = given if os.pardir in given.split(os.sep) else name
        if os.path.join(given, "").startswith(self._roots):
            with unwatched():
                is_inside = self._note_in_copy(kind, os.path.realpath(given))
            if not is_inside:
                self.note(kind, given)
        elif name.startswith(self._mirror + os.sep):
            self._note_outside(kind, whole[len(self._mirror) :])
        elif name.startswith(owners.SITE):
            # A module's own file is added when it has been loaded.
            if kind == "file" and not name.endswith(".pyc"):
                self._unlisted.add(name)
            elif kind != "file" and owners.is_for_the_user():
                self.note(kind, name)
        elif not owners.is_own(name) and not os.path.join(name, "").startswith(self._ignored + self._roots):
            self._note_outside(kind, whole)

    def _note_outside(self, kind: str, path: str) -> None:
        self.note(kind, path)
        if kind == "file" and path not in self._files:
            self._files.add(path)
            self.new_files.add(path)

    def _note_in_copy(self, kind: str, real: str) -> bool:
        """Note what the copy of a package under test may lack. Return False if a link leads out of the copies."""
        for package in (item for item in self._tested if os.path.join(real, "").startswith(item.root + os.sep)):
            path = real[len(package.root) + 1 :]
            if package.is_partial:
                if not os.path.exists(real):
                    self.looked_for.add((package.name, path))
                if kind == "list":
                    self.looked_for.add((package.name, os.path.join(path, LISTING)))
            elif _may_lack(package, kind, real):
                self.looked_for.add((package.name, path))
            if os.path.join(path, "").startswith(owners.prefixes(*package.absent)):
                self.looked_for.add((package.name, path))
        return os.path.join(real, "").startswith(self._roots)


def _may_lack(package: PackageCopy, kind: str, real: str) -> bool:
    """Return whether a checkout may have more at a path than a copy does that holds the whole package."""
    own = os.path.realpath(os.path.join(package.folder, package.name))
    # Libraries list all folders on the import path, in search of plugins.
    is_listed = kind == "list" and not (
        real == package.folder and owners.is_installed(owners.caller().f_code.co_filename)
    )
    return not os.path.join(real, "").startswith(own + os.sep) and (is_listed or not os.path.exists(real))


def _module_being_imported(parent: str) -> str:
    """Return the module for whose sake `parent` is being imported, or else `parent`."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(2)))
    own = itertools.takewhile(lambda frame: "importlib" in frame.f_code.co_filename, frames)
    names = (str(frame.f_locals["name"]) for frame in own if frame.f_code.co_name == "_find_and_load")
    return max((name for name in names if name.startswith(parent + ".")), key=len, default=parent)


def _exists(path: str) -> bool:
    with unwatched():
        return os.path.exists(path)


def _new_modules() -> list[str]:
    """Return the names that `sys.modules` has gained since the last call, which left a mark at its end.

    Looking at the thousands of older ones would make each fork copy the memory that they lie in.
    """
    mark = f"{__name__}.mark"
    names = list(itertools.takewhile(mark.__ne__, reversed(sys.modules)))
    sys.modules[mark] = sys.modules.pop(mark, sys.modules[__name__])
    return names


def _mapped_files() -> set[bytes]:
    """Return the files that this process has mapped into memory. This needs Linux."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            paths = set(_MAPPED_PATH.findall(maps.read()))
    except OSError:
        return set()
    return {path for path in paths if not path.endswith(b" (deleted)")}
