"""Encodes one config's golden: a line that lists its cases, then a heading, layers and measurements for each."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from shapeguard.core.errors import UsageError
from shapeguard.probe.protocol.snapshot import (
    FINGERPRINT_SUMS,
    FORMAT,
    MEASUREMENT_SUMS,
    Failure,
    GivenFiles,
    Layer,
    Measurement,
    Snapshot,
    StepRun,
    as_stored,
)

T = TypeVar("T")


@dataclass(frozen=True)
class _Contents:
    cases: list[str]


@dataclass(frozen=True)
class _Heading:
    case: str
    layers: int
    failure: Failure | None = None
    format: int = 1
    step: int | None = None
    measurements: int = 0
    run: StepRun | None = None
    """Without its measurements, which have a line each."""
    with_values: bool = False
    has_last_working: bool = False
    """Whether a second heading with its lines follows, for `Snapshot.last_working`."""
    given: GivenFiles | None = None


class DamagedError(UsageError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} {cause}. Restore it from version control, or delete it and record again.")


def dump(snapshots: dict[str, Snapshot]) -> bytes:
    records: list[object] = [_Contents(sorted(snapshots))]
    for case, snapshot in sorted(snapshots.items()):
        records += _records(case, snapshot)
    return b"".join(msgspec.json.format(msgspec.json.encode(as_stored(item)), indent=0) + b"\n" for item in records)


def _records(case: str, snapshot: Snapshot) -> list[object]:
    layers, measurements = snapshot.layers, snapshot.run.measurements if snapshot.run else ()
    run, working = snapshot.run and replace(snapshot.run, measurements=()), snapshot.last_working
    heading = _Heading(case, len(layers), snapshot.failure, snapshot.format, snapshot.step, len(measurements), run)
    heading = replace(heading, with_values=snapshot.with_values, has_last_working=bool(working), given=snapshot.given)
    return [heading, *layers, *measurements, *(_records(case, working) if working else ())]


def parse(path: Path, content: str) -> dict[str, Snapshot]:
    """Return the snapshots by case. `path` serves the error messages."""
    # `splitlines` would also break at characters that a name may hold.
    lines = ((number, line) for number, line in enumerate(content.split("\n"), 1) if line.strip())
    snapshots = {case: _next_snapshot(path, lines, case) for case in _next(path, lines, _Contents).cases}
    for number, _ in lines:
        raise DamagedError(path, f"is damaged: line {number} is past its end")
    return snapshots


def salvage_settings(content: str) -> dict[str, Snapshot]:
    """Return for each case of a damaged golden a snapshot without layers, which says how it was recorded."""
    found, has_values = {}, bool(re.search(r'"(values|not_run|with_values)":', content))
    for line in re.findall(r'^\{"case":.*', content, re.MULTILINE):
        with contextlib.suppress(msgspec.DecodeError):
            heading = msgspec.json.decode(line, type=_Heading)
            found[heading.case] = Snapshot(step=heading.step, with_values=has_values, given=heading.given)
    return found


def _next_snapshot(path: Path, lines: Iterator[tuple[int, str]], case: str) -> Snapshot:
    heading = _next(path, lines, _Heading)
    layers = tuple(_next(path, lines, Layer) for _ in range(heading.layers))
    measurements = tuple(_next(path, lines, Measurement) for _ in range(heading.measurements))
    run = heading.run and replace(heading.run, measurements=measurements)
    working = _next_snapshot(path, lines, case) if heading.has_last_working else None
    snapshot = Snapshot(layers, heading.failure, heading.format, heading.step, run, heading.with_values, working)
    snapshot = replace(snapshot, given=heading.given)
    if heading.case != case or (measurements and not run) or not _is_sound(snapshot):
        raise DamagedError(path, f"is damaged: its case {case} contradicts itself")
    return snapshot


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


def _next(path: Path, lines: Iterator[tuple[int, str]], record_type: type[T]) -> T:
    for number, line in lines:
        try:
            stored = msgspec.json.decode(line, type=dict)
            if record_type is Layer:
                stored["layer_class"] = stored.pop("class", None)
            record = msgspec.convert(stored, record_type)
            _refuse_unknown_fields(stored, record)
        except (msgspec.DecodeError, TypeError) as error:
            raise DamagedError(path, f"is truncated or damaged at line {number} ({error})") from None
        return record
    raise DamagedError(path, "is truncated")


def _refuse_unknown_fields(stored: dict[str, Any], record: Any) -> None:
    for name, value in stored.items():
        known = record.__dataclass_fields__.get(name)
        if not known or not known.compare:
            raise TypeError(f"unknown field `{name}`")
        if is_dataclass(getattr(record, name)):
            _refuse_unknown_fields(value, getattr(record, name))
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            for item, inner in zip(value, getattr(record, name), strict=True):
                _refuse_unknown_fields(item, inner)


def _is_sound(snapshot: Snapshot) -> bool:
    layers, measurements = snapshot.layers, snapshot.run.measurements if snapshot.run else ()
    roles = (
        axis is None or 0 <= axis < len(item.axes) for item in layers for axis in (item.feature_axis, item.time_axis)
    )
    return (
        bool(snapshot.failure or layers)
        and 1 <= snapshot.format <= FORMAT
        and len({layer.name for layer in layers}) == len(layers)
        and all(roles)
        and all(len(item.values.sums) == FINGERPRINT_SUMS for item in layers if item.values)
        and all(len(item.values.sums) == MEASUREMENT_SUMS for item in measurements if item.values)
    )
