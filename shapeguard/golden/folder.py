"""Manages a folder of goldens: which file a case belongs to, and where it was recorded."""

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
_ORIGIN_SUFFIX = ".origin"
_ATTRIBUTES = (
    b"# Two branches may record the same snapshot at different revisions. Either will do.\n*.origin merge=union\n"
)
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


class _Manifest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: int
    recordings: list[_Recording] = []
    """Format 1 kept all origins here, where two branches that each added a golden came into conflict."""


class _Recorded(Struct, forbid_unknown_fields=True):
    """A line of the file beside a golden that says where its cases were recorded."""

    origin: Origin
    cases: list[str]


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
        self.check_manifest()
        return {Slot(name, case): item for name in set(names) for case, item in self._load(name).items()}

    def salvage(self, names: Iterable[str]) -> dict[Slot, Snapshot]:
        """Read goldens that are about to be replaced. A damaged one counts as empty here."""
        found: dict[Slot, Snapshot] = {}
        for name in set(names):
            with contextlib.suppress(UsageError):
                found.update((Slot(name, case), item) for case, item in self._load(name).items())
        return found

    def settings_of_damaged(self, names: Iterable[str]) -> dict[Slot, Snapshot]:
        """Return how the cases of goldens that cannot be read were recorded, as snapshots without layers."""
        found = {}
        for name in names:
            content = self._path(name).read_text("utf-8", "replace") if self._path(name).exists() else ""
            found.update({Slot(name, case): item for case, item in text.salvage_settings(content).items()})
        return found

    def origins(self, names: Iterable[str]) -> dict[Slot, Origin]:
        """Return where the snapshots of the named goldens were recorded."""
        wanted = set(names)
        found = {slot: origin for slot, origin in self._manifest_origins().items() if slot.name in wanted}
        for name in wanted:
            found.update((Slot(name, case), origin) for case, origin in self._own_origins(name).items())
        return found

    def check_manifest(self) -> None:
        """Raise if the manifest is damaged or from a later release."""
        self._manifest_origins()

    def _own_origins(self, name: str) -> dict[str, Origin]:
        path = self.folder / (name + _ORIGIN_SUFFIX)
        try:
            items = msgspec.json.Decoder(_Recorded).decode_lines(text.read(path)) if path.exists() else []
        except msgspec.DecodeError as error:
            raise text.DamagedError(path, f"is truncated or damaged ({error})") from None
        return {case: item.origin for item in items for case in item.cases}

    def _manifest_origins(self) -> dict[Slot, Origin]:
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
            self._update_manifest()
            # A branch that adds a golden leaves the other files alone, so that it merges with another such branch.
            adds = any(any(fresh.values()) and not self._path(name).exists() for name, fresh in by_name.items())
            for name, fresh in by_name.items():
                kept = {slot.case: snapshot for slot, snapshot in self.salvage([name]).items()}
                merged = {case: snapshot for case, snapshot in {**kept, **fresh}.items() if snapshot}
                if not merged:
                    continue
                origins = self._salvaged_origins(name)
                for case in fresh:
                    if not (adds and case in origins and kept.get(case) == fresh[case]):
                        origins[case] = origin
                if merged != kept:
                    publish(self._path(name), text.dump(merged))
                self._write_origins(name, {case: origins[case] for case in merged if case in origins})
            for name in remove:
                self._path(name).unlink(missing_ok=True)
                (self.folder / (name + _ORIGIN_SUFFIX)).unlink(missing_ok=True)

    def _update_manifest(self) -> None:
        """Bring the manifest to this format. The origins that it holds are first written beside their goldens."""
        by_name: dict[str, dict[str, Origin]] = defaultdict(dict)
        for slot, origin in self._manifest_origins().items():
            by_name[slot.name][slot.case] = origin
        for name in by_name.keys() & self.names() if by_name else ():
            self._write_origins(name, by_name[name] | self._salvaged_origins(name))
        _publish_lines(self._manifest, [_Manifest(FORMAT)])
        if not (self.folder / ".gitattributes").exists():
            publish(self.folder / ".gitattributes", _ATTRIBUTES)

    def _salvaged_origins(self, name: str) -> dict[str, Origin]:
        try:
            return self._own_origins(name)
        except UsageError:
            return {}

    def _write_origins(self, name: str, origins: dict[str, Origin]) -> None:
        items: dict[bytes, _Recorded] = {}
        for case, origin in sorted(origins.items()):
            items.setdefault(msgspec.json.encode(origin), _Recorded(origin, [])).cases.append(case)
        _publish_lines(self.folder / (name + _ORIGIN_SUFFIX), items.values())

    def _path(self, name: str) -> Path:
        return self.folder / (name + _SUFFIX)

    def _load(self, name: str) -> dict[str, Snapshot]:
        path = self._path(name)
        return self._parse(path, text.read(path)) if path.exists() else {}


def _publish_lines(path: Path, records: Iterable[object]) -> None:
    content = b"".join(msgspec.json.format(msgspec.json.encode(item), indent=0) + b"\n" for item in records)
    if not path.exists() or path.read_bytes() != content:
        publish(path, content)
