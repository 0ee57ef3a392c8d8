"""Words how the numbers of a cause differ, and where in the code it arises."""

import math
from collections.abc import Iterator

from shapeguard.core.change import Change, Measured
from shapeguard.probe.protocol.inspection import Element


def details(changes: list[Change]) -> Iterator[str]:
    """Yield a line for the first difference in numbers among one layer's changes, and one for each function."""
    ordered = sorted(changes, key=lambda change: change.difference is None)
    yield from [text for text in map(_difference, ordered) if text][:1]
    if any(change.is_slight for change in changes):
        yield "as a whole it is inside the tolerance, and what follows from it is not"
    yield from dict.fromkeys(
        f"arises in {item.function} ({item.file}:{item.line})" for item in changes if item.function
    )


def _difference(change: Change) -> str | None:
    subject = f" of {change.new.subject}" if isinstance(change.new, Measured) and change.new.subject else ""
    if found := change.difference:
        absolute, relative = found.most_absolute, found.most_relative
        parts = [f"{found.differing} of {found.count} elements{subject} differ by more than the tolerance"]
        parts.append(f"largest difference {_number(absolute.absolute, '.3g')} {_place(absolute)}")
        if relative.relative is not None:
            parts.append(f"largest relative difference {relative.relative:.3g} {_place(relative)}")
        return "; ".join(parts)
    if (
        change.distance is None
        or math.isinf(change.distance)
        or (isinstance(change.new, Measured) and not change.new.values)
    ):
        return None
    return (
        f"the elements{subject} differ by roughly {change.distance:.0e} of their size, in the root mean square; "
        "which of them differ is known only where both revisions are run"
    )


def _place(element: Element) -> str:
    step = "" if element.step is None else f" in step {element.step}"
    return f"at {list(element.position)}{step} ({_number(element.old, '.7g')} -> {_number(element.new, '.7g')})"


def _number(value: float | None, form: str) -> str:
    return "not finite" if value is None else format(value, form)
