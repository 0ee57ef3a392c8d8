"""Records what a build reads outside the revision and the installed packages. `protocol.inputs` names these inputs."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from typing import Any, Sequence

from ..protocol.inputs import state

_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        os.path.dirname(os.path.dirname(__file__)),
    )
)


def is_installed(path: str) -> bool:
    return os.path.join(path, "").startswith(_INSTALLED)


class Watcher:
    """Notes files that are read, listed or asked about, modules that are looked for, and environment variables."""

    def __init__(self, ignored: Sequence[str], mirror: str) -> None:
        """Ignore the given folders. `mirror` stands for the file system's root: see `server.workdir`."""
        self.states: dict[str, str] = {}
        self._ignored = tuple(os.path.join(folder, "") for folder in (*ignored, "/proc", "/sys", "/dev"))
        self._mirror = mirror
        self._environ = dict(os.environ)
        self._paused = False

    def start(self) -> None:
        sys.addaudithook(self._audit)
        sys.meta_path.insert(0, self)
        usual_stat, environ = os.stat, type(os.environ)
        usual_getitem = environ.__getitem__

        def watched_stat(path: Any, *args: Any, **options: Any) -> os.stat_result:
            self._note_path("exists", path)
            return usual_stat(path, *args, **options)

        def watched_getitem(mapping: Any, name: Any) -> Any:
            reader = _reader()
            # RETURNN copies the whole environment for its subprocesses, and depends on none of it for that.
            copied = sys._getframe(1).f_code.co_name in ("__iter__", "copy") and reader.startswith(self._ignored)
            if not copied and not is_installed(reader):
                self.note("env:" + os.fsdecode(name))
            return usual_getitem(mapping, name)

        os.stat = watched_stat
        if "h5py" in sys.modules:
            self._watch_hdf(sys.modules["h5py"].File)
        environ.__getitem__ = watched_getitem  # type: ignore[method-assign]

    def stop(self) -> None:
        self._paused = True

    def note(self, key: str) -> None:
        if not self._paused and key not in self.states:
            self._paused = True
            self.states[key] = state(key, self._environ)
            self._paused = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        """Note where a module is looked for, since one that appears there later would be imported."""
        for folder in path or sys.path:
            stem = os.path.join(folder, name.rpartition(".")[2])
            for place in (stem, stem + ".py", os.path.join(stem, "__init__.py")):
                self._note_path("exists", place)

    def _watch_hdf(self, file_class: Any) -> None:
        """Note the files that h5py opens. It does so from C, where no audit event is raised."""
        usual = file_class.__init__

        def initialize(file: Any, name: Any, *args: Any, **options: Any) -> None:
            self._note_path("file", name)
            usual(file, name, *args, **options)

        file_class.__init__ = initialize

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and args[2] & os.O_ACCMODE != os.O_WRONLY and not args[2] & os.O_CREAT:
            self._note_path("file", args[0])
        elif event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename:
            self._note_path("list", args[0] or ".")

    def _note_path(self, kind: str, path: Any) -> None:
        if self._paused or not isinstance(path, (str, bytes, os.PathLike)):
            return
        name = os.path.abspath(os.fsdecode(path))
        if name.startswith(self._mirror + os.sep):
            name = name[len(self._mirror) :]
        elif is_installed(name) or os.path.join(name, "").startswith(self._ignored):
            return
        self.note(f"{kind}:{name}")


def _reader() -> str:
    """Return the file whose code reads `os.environ`, skipping `os.getenv` and `Mapping.get`."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        frame = frame.f_back
    return frame.f_code.co_filename
