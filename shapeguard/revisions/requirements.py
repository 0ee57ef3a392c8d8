"""Reads a file of pinned requirements, as `pip freeze` and `uv pip compile` write them."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from shapeguard.core.errors import UsageError
from shapeguard.core.revision import Distribution
from shapeguard.probe.protocol.environment import Environment
from shapeguard.revisions.distributions import applies

_SIZE_LIMIT = 8 << 20
_INDEX_OPTIONS = "-i", "--index-url", "--extra-index-url", "-f", "--find-links"


def read_pins(path: Path, environment: Environment, indexes: Collection[str]) -> tuple[Distribution, ...]:
    """Return the pins that apply to an interpreter. The file may name only the `indexes` that the settings have."""
    pins: dict[str, Distribution] = {}
    for place, line in _lines(path, ()):
        option, value = _option(line)
        if option in _INDEX_OPTIONS and value.rstrip("/") not in indexes:
            step = "Add it to the settings of pip or uv, as with PIP_EXTRA_INDEX_URL."
            raise UsageError(f"{place} names an index that shapeguard would not ask. {step}")
        pin = None if option in _INDEX_OPTIONS else _pin(place, line, environment)
        if pin and pins.setdefault(pin.name, pin).version != pin.version:
            raise UsageError(f"{place} pins {pin.name} a second time. Leave one out.")
    if not pins:
        raise UsageError(f"{path} pins no package. Write one with `pip freeze`.")
    return tuple(sorted(pins.values()))


def _lines(path: Path, around: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    """Yield each line with its place, and those of the files that it includes."""
    if not path.is_file() or path.resolve() in around or path.stat().st_size > _SIZE_LIMIT:
        reason = "includes itself" if path.resolve() in around else f"is no file of at most {_SIZE_LIMIT >> 20} MiB"
        raise UsageError(f"req:{path} {reason}. Give a file of pins such as NAME==VERSION.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    for match in re.finditer(r"(?:.*\\\n)*.+", text := re.sub(r"(?m)(^|[^\S\n])#.*", "", text)):
        line = match[0].replace("\\\n", " ").strip()
        option, value = _option(line)
        if option in ("-r", "--requirement"):
            yield from _lines(path.parent / value, (*around, path.resolve()))
        elif line:
            yield f"{path}, line {text.count(chr(10), 0, match.start()) + 1},", line


def _option(line: str) -> tuple[str, str]:
    match = re.match(r"(-\w|--[\w-]+)[=\s]*(.*)", line)
    return (match[1], match[2]) if match else ("", "")


def _pin(place: str, line: str, environment: Environment) -> Distribution | None:
    try:
        requirement = Requirement(re.sub(r"\s--hash\b.*", "", line))
    except InvalidRequirement:
        requirement = None
    if requirement and not applies(requirement, environment):
        return None
    exact = [item.version for item in requirement.specifier if item.operator == "=="] if requirement else []
    if not requirement or len(exact) != 1 or "*" in exact[0]:
        step = "Write it so, or leave it out to use what the interpreter has installed."
        raise UsageError(f"{place} is no pin such as NAME==VERSION. {step}")
    return Distribution(canonicalize_name(requirement.name), exact[0], extras=tuple(sorted(requirement.extras)))
