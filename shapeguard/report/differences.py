"""Words how the numbers of a cause or of an output differ, and where in the code a cause arises."""

import math
from collections.abc import Iterator

from shapeguard.core.change import Change, Measured
from shapeguard.core.comparison import Comparison, OutputEffect
from shapeguard.probe.protocol.inspection import Element
from shapeguard.report.plain import cut, listing

_MOST_OUTPUTS = 5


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


def of_outputs(item: Comparison) -> Iterator[str]:
    """Yield a line for each output that differs on the user's checkpoint or inputs, and one for the loss."""
    if not (item.case and (item.outputs or item.loss)):
        return
    checkpoint, inputs = item.case.checkpoint, item.case.inputs
    weights = checkpoint.path.name.removesuffix(".index") if checkpoint else "seeded weights"
    start = f"{item.label} with {weights} on {inputs.path.name if inputs else 'a seeded batch'}:"
    differing = [effect for effect in item.outputs if effect.differs]
    yield from cut([f"{start} {_of_output(effect)}." for effect in differing], _MOST_OUTPUTS)
    if same := [effect.layer for effect in item.outputs if not effect.differs]:
        yield f"{start} {listing(same, _MOST_OUTPUTS)} {'is' if len(same) == 1 else 'are'} the same."
    if item.loss and item.status == "changed":
        old, new = (_number(number, ".5g") for number in item.loss)
        yield f"{start} the loss in training {f'stays {old}' if old == new else f'goes from {old} to {new}'}."


def _of_output(effect: OutputEffect) -> str:
    found = effect.elements and effect.elements.difference
    if not (effect.elements and found):
        size = f"by roughly {effect.distance:.0e} of its size" if 0 < effect.distance < math.inf else ""
        return f"{effect.layer} differs {size or 'in its shape, its lengths or where it is finite'}"
    text = f"{found.differing} of {found.count} elements of {effect.layer} differ"
    text += f", by up to {_number(found.most_absolute.absolute, '.3g')} {_place(found.most_absolute)}"
    if effect.elements.positions:
        text += f"; the highest score moves at {effect.elements.other_choices} of {effect.elements.positions} positions"
    return text


def _place(element: Element) -> str:
    step = "" if element.step is None else f" in step {element.step}"
    return f"at {list(element.position)}{step} ({_number(element.old, '.7g')} -> {_number(element.new, '.7g')})"


def _number(value: float | None, form: str) -> str:
    return "not finite" if value is None else format(value, form)
