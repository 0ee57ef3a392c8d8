"""Manages a folder of goldens: which file a case belongs to, and the manifest."""

import contextlib
import functools
import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from shapeguard.core.case import BUILTIN, Case
from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Origin
from shapeguard.golden import text
from shapeguard.probe.protocol.snapshot import FORMAT, Snapshot
from shapeguard.settings.discovery import MANIFEST
from shapeguard.system.files import absolute, publish

_SUFFIX = ".golden"
_BUILTIN = "_builtin/"


class Slot(NamedTuple):
    """Where a snapshot is kept."""

    name: str
    """The golden's path in the folder, less its suffix."""
    case: str
    """The mode. A built-in layer's golden holds all its situations, as `SITUATION:MODE`."""


class _Recording(Struct, forbid_unknown_fields=True):
    origin: Origin
    goldens: dict[str, str]
    """For each golden, the cases that were recorded there, separated by spaces."""


class _Version(Struct):
    format: int


class _Manifest(Struct, forbid_unknown_fields=True):
    format: int
    recordings: list[_Recording]


class Goldens:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder} is not a folder. Give --golden the folder for the goldens.")
        self.folder = folder
        self._absolute = absolute(folder)
        self._manifest = folder / MANIFEST
        self._parse = functools.cache(text.parse)

    @property
    def exists(self) -> bool:
        return self._manifest.exists() or any(self.folder.rglob("*" + _SUFFIX))

    def slot(self, case: Case) -> Slot:
        config = case.config
        if config.golden:
            return Slot(config.golden, case.mode)
        if config.name.startswith(BUILTIN):
            name, _, situation = config.name.removeprefix(BUILTIN).partition("@")
            return Slot(_BUILTIN + name, f"{situation}:{case.mode}" if situation else case.mode)
        name = self.name_of(config.path)
        owner = self.config_of(name)
        if isinstance(owner, Path) and owner.exists() and not owner.samefile(config.path):
            raise UsageError(
                f"{config.name} and {owner} would share the golden {name}{_SUFFIX}. "
                "Give --golden a folder beside the folders of both."
            )
        return Slot(name, case.mode)

    def name_of(self, config: Path) -> str:
        """Return the name of a config's golden: its path from the nearest folder that holds it and the goldens."""
        return config.relative_to(os.path.commonpath([config, self._absolute])).as_posix()

    def config_of(self, name: str) -> Path | str:
        """Return the config that a golden belongs to, or would if it still existed."""
        if name.startswith(_BUILTIN):
            return BUILTIN + name.removeprefix(_BUILTIN)
        return next((path for path in self.places(name) if path.is_file()), self._absolute.parent / name)

    def places(self, name: str) -> list[Path]:
        """Return every path whose golden would have this name, nearest first."""
        return [folder / name for folder in (self._absolute, *self._absolute.parents)]

    def names(self) -> list[str]:
        paths = self.folder.rglob("*" + _SUFFIX)
        return sorted(path.relative_to(self.folder).as_posix().removesuffix(_SUFFIX) for path in paths)

    def read(self, names: Iterable[str]) -> dict[Slot, Snapshot]:
        """Return all that the named goldens hold. Raise if they or the manifest are damaged."""
        if not self._manifest.exists() and self.exists:
            raise text.DamagedError(self._manifest, "is missing")
        self.origins()
        return {Slot(name, case): item for name in set(names) for case, item in self._load(name).items()}

    def salvage(self, names: Iterable[str]) -> dict[Slot, Snapshot]:
        """Read goldens that are about to be replaced. A damaged one counts as empty here."""
        found: dict[Slot, Snapshot] = {}
        for name in set(names):
            with contextlib.suppress(UsageError):
                found.update((Slot(name, case), item) for case, item in self._load(name).items())
        return found

    def origins(self) -> dict[Slot, Origin]:
        """Return where each snapshot was recorded. Raise if the manifest is damaged or from a later release."""
        if not self._manifest.exists():
            return {}
        content = text.read(self._manifest)
        try:
            version = msgspec.json.decode(content, type=_Version).format
            if version > FORMAT:
                raise UsageError(
                    f"{self._manifest} has format {version}, which is newer than this shapeguard's {FORMAT}. "
                    "Upgrade shapeguard."
                )
            manifest = msgspec.json.decode(content, type=_Manifest)
        except msgspec.DecodeError as error:
            raise text.DamagedError(self._manifest, f"is truncated or damaged ({error})") from None
        return {
            Slot(name, case): recording.origin
            for recording in manifest.recordings
            for name, cases in recording.goldens.items()
            for case in cases.split()
        }

    def write(
        self, snapshots: Mapping[Slot, Snapshot | None], origin: Origin, locks: Path, remove: Collection[str] = ()
    ) -> None:
        """Put each snapshot into its slot, where None empties it, and delete the goldens in `remove`."""
        from filelock import FileLock

        by_name: dict[str, dict[str, Snapshot | None]] = defaultdict(dict)
        for slot, snapshot in snapshots.items():
            by_name[slot.name][slot.case] = snapshot
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / hashlib.sha256(bytes(self.folder.resolve())).hexdigest()):
            origins = self.origins()
            if not self._manifest.exists():
                self._write_manifest(origins)
            held = {name: self.salvage([name]) for name in by_name}
            origins = {slot: item for slot, item in origins.items() if slot in held.get(slot.name, (slot,))}
            for name, fresh in by_name.items():
                kept = {slot.case: snapshot for slot, snapshot in held[name].items()}
                merged = {case: snapshot for case, snapshot in {**kept, **fresh}.items() if snapshot}
                if merged:
                    if merged != kept:
                        publish(self._path(name), text.dump(merged))
                    for case in fresh:
                        origins.pop(Slot(name, case), None)
                    origins.update((Slot(name, case), origin) for case in fresh if case in merged)
            for name in remove:
                self._path(name).unlink(missing_ok=True)
            origins = {slot: item for slot, item in origins.items() if slot.name not in remove}
            self._write_manifest(origins)

    def _write_manifest(self, origins: dict[Slot, Origin]) -> None:
        recordings: dict[bytes, _Recording] = {}
        for slot, origin in sorted(origins.items()):
            goldens = recordings.setdefault(msgspec.json.encode(origin), _Recording(origin, {})).goldens
            goldens[slot.name] = f"{goldens.get(slot.name, '')} {slot.case}".strip()
        manifest = msgspec.json.encode(_Manifest(FORMAT, list(recordings.values())))
        publish(self._manifest, msgspec.json.format(manifest, indent=1) + b"\n")

    def _path(self, name: str) -> Path:
        return self.folder / (name + _SUFFIX)

    def _load(self, name: str) -> dict[str, Snapshot]:
        path = self._path(name)
        return self._parse(path, text.read(path)) if path.exists() else {}
