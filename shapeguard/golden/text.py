"""One config's golden as text: a line that lists its cases, then for each case a heading and one line a layer."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from shapeguard.core.errors import UsageError
from shapeguard.probe.protocol.snapshot import Failure, Layer, Record, Snapshot

T = TypeVar("T")
_SUMS = 8


class _Contents(Record, frozen=True):
    cases: list[str]


class _Heading(Record, frozen=True):
    case: str
    layers: int
    failure: Failure | None = None


class DamagedError(UsageError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} {cause}. Restore it from version control, or delete it and record again.")


def dump(snapshots: dict[str, Snapshot]) -> bytes:
    records: list[Record] = [_Contents(sorted(snapshots))]
    for case, snapshot in sorted(snapshots.items()):
        records += [_Heading(case, len(snapshot.layers), snapshot.failure), *snapshot.layers]
    return b"".join(msgspec.json.format(msgspec.json.encode(record), indent=0) + b"\n" for record in records)


def load(path: Path) -> dict[str, Snapshot]:
    # `splitlines` would also break at characters that a name may hold.
    lines = ((number, line) for number, line in enumerate(read(path).split("\n"), 1) if line.strip())
    snapshots = {}
    for case in _next(path, lines, _Contents).cases:
        heading = _next(path, lines, _Heading)
        layers = tuple(_next(path, lines, Layer) for _ in range(heading.layers))
        if heading.case != case or not (heading.failure or layers) or not _is_sound(layers):
            raise DamagedError(path, f"is damaged: its case {case} contradicts itself")
        snapshots[case] = Snapshot(layers, heading.failure)
    for number, _ in lines:
        raise DamagedError(path, f"is damaged: line {number} is past its end")
    return snapshots


def read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DamagedError(path, "is truncated, or is not UTF-8") from None
    if marker := re.search(r"^(<{7}|={7}|>{7})", text, re.MULTILINE):
        line = text.count("\n", 0, marker.start()) + 1
        raise UsageError(
            f"{path} holds merge markers, from line {line}. Resolve the conflict, or delete it and record again."
        )
    return text


def _next(path: Path, lines: Iterator[tuple[int, str]], record: type[T]) -> T:
    for number, line in lines:
        try:
            return msgspec.json.decode(line, type=record)
        except msgspec.DecodeError as error:
            raise DamagedError(path, f"is truncated or damaged at line {number} ({error})") from None
    raise DamagedError(path, "is truncated")


def _is_sound(layers: tuple[Layer, ...]) -> bool:
    roles = (
        axis is None or 0 <= axis < len(item.axes) for item in layers for axis in (item.feature_axis, item.time_axis)
    )
    sums = (len(item.values.sums) == _SUMS for item in layers if item.values)
    return all(sums) and len({layer.name for layer in layers}) == len(layers) and all(roles)
