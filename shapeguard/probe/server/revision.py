"""Imports a revision's packages from their copies alone, and checks after each build that no other code of them ran."""

from __future__ import annotations

import filecmp
import glob
import importlib
import itertools
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, Sequence

from .. import failure, missing_modules
from ..loaders import BaseLoader
from ..protocol.messages import ImportRequest, PackageCopy, Reply, Unfinished, Untestable
from ..tracking import footprint, owners
from ..tracking.inputs import Watcher, module_attribute
from . import siblings


class PreludeError(Exception):
    """A prelude has failed or is not safe to fork after, so the revision has to be imported without it."""


class ImportedRevision:
    def __init__(self, request: ImportRequest, loader: type[BaseLoader], watcher: Watcher) -> None:
        self.watcher, self.tested = watcher, [package for package in request.packages if package.is_tested]
        self._packages = {package.name: package for package in request.packages}
        self._siblings = {
            module.name: package.folder for package in self.tested for module in pkgutil.iter_modules([package.folder])
        }
        self._overlay: dict[str, list[str]] = {}
        """The folders of the overlay that have each top-level module. Several can add to one namespace."""
        for folder in request.overlay:
            for name in os.listdir(folder):
                self._overlay.setdefault(name.partition(".")[0], []).append(folder)
        self._withheld: list[_Withheld] = []
        self.failure = self._import(request, loader)
        """The reply to all jobs, if the import has failed."""

    @property
    def unused_packages(self) -> list[str]:
        withheld = {item.package for item in self._withheld if item.modules}
        return [item.name for item in self.tested if item.name in withheld or item.name not in sys.modules]

    @property
    def looked_for(self) -> tuple[tuple[str, str], ...]:
        return tuple(sorted(self.watcher.looked_for))

    def add_to_path(self, folders: Sequence[str]) -> None:
        """Make the modules in these folders importable, unless the revision has some of the same names."""
        position = max((sys.path.index(item.folder) + 1 for item in self.tested if item.folder in sys.path), default=0)
        sys.path[position:position] = folders

    def hint(self, error: BaseException) -> str | None:
        """Return a remark on a failure to import one of the packages' modules, which installing would not mend."""
        package = (failure.missing_module(error) or "").partition(".")[0]
        return f"this revision of {package} has no such module" if package in self._packages else None

    def untestable(self, error: BaseException) -> Untestable | None:
        """Return why the revision cannot be tested, if a case's error has come from the import of a tested package."""
        for package in self.tested:
            stem = os.path.join(package.folder, package.name)
            # A release's modules fail for want of other dependencies. A commit's may be what a search is after.
            is_release = bool(glob.glob(os.path.join(glob.escape(package.folder), "*.dist-info")))
            own = (stem + ".py", os.path.join(stem, "" if is_release else "__init__.py"))
            if any(path.startswith(own) for path in failure.modules_being_imported(error)):
                return self._untestable(error)
        return None

    def _untestable(self, error: BaseException) -> Untestable:
        hint = self.hint(error) or missing_modules.hint(error)
        return Untestable(failure.summary(error) + (f" ({hint})" if hint else ""), self.looked_for)

    def borrowed(self) -> tuple[str, ...]:
        """Return `Build.borrowed`, and note that the revision may have such modules itself."""
        packages, whole = list(self._packages.values()), (item for item in self.tested if not item.is_partial)
        return tuple(sorted({path for item in whole for path in siblings.borrowed(self.watcher, item, packages)}))

    def check(self, config: str) -> None:
        """Raise if code of one of the packages has come from anywhere but its copy."""
        self._check(self.watcher.modules, config)

    def _check(self, modules: Sequence[str], config: str = "") -> None:
        for name in modules:
            self._check_overlay(name)
            if package := self._packages.get(name.partition(".")[0]):
                path, own_name = (module_attribute(sys.modules.get(name), key) for key in ("__file__", "__name__"))
                # A package may list another one's module under a name of its own.
                is_own = isinstance(path, str) and str(own_name).partition(".")[0] == package.name
                if is_own and not path.startswith(package.root + os.sep):
                    raise failure.ProbeError(f"it imports {name} from {path}, and not from the revision")
        pairs = list(itertools.product(sorted(self.watcher.new_files), self._packages.values()))
        # A file of the checkout is compared with the revision's, which a partial copy then has to hold.
        for path, package in pairs:
            if folder := package.is_partial and _other_copy(os.path.realpath(path), package, is_code=False):
                self.watcher.looked_for.add((package.name, os.path.relpath(os.path.realpath(path), folder)))
        for path, package in pairs:
            _check_file(path, package, config)
        self.watcher.new_files.clear()

    def _check_overlay(self, name: str) -> None:
        """Raise if the overlay has a module, and another copy was imported. Python's start imports private ones."""
        folders = () if name.startswith("_") else self._overlay.get(name.partition(".")[0], ())
        path = str(module_attribute(sys.modules.get(name), "__file__") or "") if folders else ""
        stem = name.replace(".", os.sep)
        for ending in (".py", os.sep + "__init__.py") if path and not owners.is_own(path) else ():
            own = [file for folder in folders if os.path.exists(file := os.path.join(folder, stem + ending))]
            if own and path.endswith(os.sep + stem + ending) and path not in own:
                raise failure.ProbeError(
                    f"it imports {name} from {path}, and not in the version that the revision needs"
                )

    def _import(self, request: ImportRequest, loader: type[BaseLoader]) -> Reply | None:
        folders = {package.name: package.folder for package in request.packages}
        owners.add_site(request.overlay)
        sys.path[:0] = folders.values()
        failure.hidden_folders += request.overlay
        failure.hidden_folders += [*folders.values(), *(item.root for item in request.packages if not item.is_partial)]
        for finder in sys.meta_path:
            if hasattr(finder, "find_spec"):
                self._confine(finder)
        tempfile.tempdir = request.scratch
        footprint.start(self.tested)
        self.watcher.start(request.packages, request.scratch, footprint.note_path)
        signal.setitimer(signal.ITIMER_REAL, min(max(request.timeout, 60), 1e6))
        try:
            loader.import_revision(folders)
            eager = folders if loader.IMPORTS_PACKAGES else ()
            unused = [item.name for item in self.tested if item.name in eager and item.name not in sys.modules]
            for name in eager:
                importlib.import_module(name)
            if request.prelude:
                _run_prelude(request.prelude)
        except PreludeError:
            raise
        except (Exception, SystemExit) as error:
            self.watcher.pause()
            traceback.print_exc()
            if failure.is_environmental(error):
                return Reply(unfinished=Unfinished(failure.summary(error)))
            return Reply(untestable=self._untestable(error))
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        self.watcher.pause()
        try:
            self._check(list(sys.modules))
        except failure.ProbeError as error:
            return Reply(unfinished=Unfinished(str(error)))
        self._withheld = list(map(_Withheld, unused))
        return None

    def _confine(self, finder: Any) -> None:
        """Keep a finder from finding the packages' modules outside their copies, as that of `pip install -e` would."""
        usual = finder.find_spec

        def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
            package = self._packages.get(name.partition(".")[0])
            if package is None:
                is_sibling = finder is PathFinder and name in self._siblings
                return usual(name, [self._siblings[name]] if is_sibling else path, target)
            if finder is not PathFinder:
                return None
            own = [folder for folder in path or () if os.path.join(folder, "").startswith(package.root + os.sep)]
            return usual(name, [package.folder] if name == package.name else own, target)

        finder.find_spec = staticmethod(find_spec) if isinstance(finder, type) else find_spec


def _run_prelude(source: str) -> None:
    from ..numerics import seeded

    seeded.reset_generators(0)
    try:
        exec(source, {"__name__": "prelude"})
    except (Exception, SystemExit) as error:
        raise PreludeError from error
    threads = len(os.listdir("/proc/self/task")) if sys.platform == "linux" else threading.active_count()
    if threads > 1:
        raise PreludeError


class _Withheld:
    """Takes an imported package out of `sys.modules` until something imports it, which shows whether a case does."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.modules = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != self.package or not self.modules:
            return None
        spec = self.modules[name].__spec__
        copy = ModuleSpec(name, self, origin=spec.origin if spec else None)  # type: ignore[arg-type]
        copy.submodule_search_locations = spec.submodule_search_locations if spec else []
        return copy

    def get_data(self, path: str) -> bytes:
        """Serve `pkgutil.get_data`, which asks the loader that `find_spec` gives."""
        with open(path, "rb") as file:
            return file.read()

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns what it finds in `sys.modules` after this.
        sys.modules.update(self.modules)
        self.modules = {}


def _check_file(path: str, package: PackageCopy, config: str) -> None:
    """Raise if a file that was read belongs to another copy of the package.

    Data, and the modules beside a config that lies in the package, are allowed if the revision has them just the same.
    """
    is_code = path.endswith((".py", ".so"))
    if not (package.originals or is_code):
        return
    real, config = os.path.realpath(path), os.path.realpath(config)
    folder = _other_copy(real, package, is_code)
    if folder is None or real == config:
        return
    own = os.path.join(package.folder, package.name, os.path.relpath(real, folder))
    is_helper = config.startswith(folder + os.sep) and real.startswith(os.path.dirname(config) + os.sep)
    if is_code and not is_helper:
        raise failure.ProbeError(
            f"it runs {path}, which is code of {package.name} but not the revision's; "
            f"import the package as `{package.name}`"
        )
    if os.path.isfile(real) and not (os.path.isfile(own) and filecmp.cmp(real, own, shallow=False)):
        raise failure.ProbeError(
            f"it reads {path}, which the revision of {package.name} does not have as it is there; "
            f"find it through `{package.name}.__file__`, or move it out of the package"
        )


def _other_copy(path: str, package: PackageCopy, is_code: bool) -> str | None:
    """Return the user's own folder of the package that a file lies in, or for code any folder that looks like one."""
    for folder in package.originals:
        if path.startswith(folder + os.sep):
            return folder
    parts, own = path.split(os.sep), os.path.join(package.folder, package.name)
    for index, name in enumerate(parts[:-1], 1):
        if is_code and name == package.name and os.path.exists(os.path.join(own, *parts[index:])):
            folder, modules = os.sep.join(parts[:index]), _module_names(own)
            is_ours = os.path.join(folder, "").startswith(package.root + os.sep)
            if 2 * len(modules & _module_names(folder)) > len(modules) and not is_ours:
                return folder
    return None


def _module_names(folder: str) -> set[str]:
    names = (name for name in os.listdir(folder) if not name.startswith(("__", ".")))
    return {name for name in names if name.endswith(".py") or os.path.isdir(os.path.join(folder, name))}
