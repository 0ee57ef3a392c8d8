import dataclasses
import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from shapeguard.commands.session import Session
from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case, Mode
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison
from shapeguard.core.errors import UsageError
from shapeguard.core.revision import RETURNN, Revision
from shapeguard.probe.protocol.messages import Build
from shapeguard.returnn import hunks
from shapeguard.returnn.configtext import generated_config
from shapeguard.returnn.fuzz import networks as generator
from shapeguard.returnn.reducer.reduce import reduce
from shapeguard.settings.options import DEFAULT_EXAMPLES
from shapeguard.system.files import check_writable, publish

_ROUND = 50


@dataclass(frozen=True)
class Find:
    """One kind of change that arises in one layer class."""

    file: Path
    mode: str
    layers: int
    networks: int
    """How many of the generated networks showed it."""
    changes: list[Change]
    """Those that the file shows."""
    cause: Change


@dataclass(frozen=True)
class Fuzzing:
    good: Revision
    bad: Revision
    seed: int
    comparisons: list[Comparison]
    finds: list[Find]
    favoured: list[str]
    strict: bool

    @property
    def built(self) -> int:
        """At both revisions."""
        return sum(
            item.status in ("same", "changed", "partial") and not item.builds_on_one_side for item in self.comparisons
        )


def fuzz(
    session: Session,
    good: Revision,
    bad: Revision,
    selection: Selection,
    out: Path,
    *,
    seed: int = 0,
    examples: int | None = None,
    seconds: float | None = None,
    layer_classes: Sequence[str] = (),
) -> Fuzzing:
    """`seconds` bounds the search, and not the shrinking after it."""
    if unknown := sorted(set(layer_classes) - set(generator.CLASSES)):
        raise UsageError(
            f"cannot generate the layer class {unknown[0]!r}. Choose from: {', '.join(generator.CLASSES)}."
        )
    if good.package.name != RETURNN:
        raise UsageError("fuzz generates net dicts, and so tests RETURNN alone. Leave out --package.")
    check_writable("--out", out / "file")
    deadline = time.monotonic() + (seconds or float("inf"))
    touched = hunks.touched_classes(session.resolver.folder(good), session.resolver.folder(bad), generator.CLASSES)
    limit = examples or (None if seconds else DEFAULT_EXAMPLES)
    comparisons: list[Comparison] = []
    for networks in _rounds(seed, limit, layer_classes, touched, session.scratch):
        comparisons += _compare(
            session, [_case(session, item.text, item.mode) for item in networks], good, bad, selection
        )
        if time.monotonic() > deadline:
            break
    showing: dict[tuple[str | None, str], dict[Case, tuple[int, Change]]] = {}
    for item in comparisons:
        for change in item.changes:
            if item.case and not change.caused_by and selection.counts(change):
                size = item.case.config.path.stat().st_size
                showing.setdefault((change.layer_class, change.kind), {}).setdefault(item.case, (size, change))
    finds: dict[Path, Find] = {}
    for cases in showing.values():
        case, (_, change) = min(cases.items(), key=lambda entry: entry[1][0])
        # A layer that changes in two ways gives one file.
        if not any((change.layer_class, change.kind) in _causes(find.changes) for find in finds.values()):
            find = _shrunk(session, case, change, (good, bad), selection, out, len(cases))
            finds[find.file] = find
    return Fuzzing(
        good, bad, seed, comparisons, list(finds.values()), [] if layer_classes else touched, selection.strict
    )


def _causes(changes: list[Change]) -> set[tuple[str | None, str]]:
    return {(change.layer_class, change.kind) for change in changes if not change.caused_by}


def _rounds(
    seed: int, limit: int | None, only: Sequence[str], favoured: Sequence[str], scratch: Path
) -> Iterator[list[generator.Network]]:
    """They end at the limit, or when the generator has nothing new."""
    seen: set[generator.Network] = set()
    while limit is None or len(seen) < limit:
        drawn = generator.generate(seed * 1_000_003 + len(seen), _ROUND, only, favoured, scratch)
        fresh = [item for item in drawn if item not in seen][: limit and limit - len(seen)]
        if not fresh:
            return
        seen.update(fresh)
        yield fresh


def _case(session: Session, text: str, mode: Mode) -> Case:
    values = session.options.values if session.options.values is not None else session.project.settings.values
    case = Case(generated_config(text, session.cache / "drafts"), mode, values=bool(values))
    return case.with_overrides(session.options.overrides)


def _compare(
    session: Session, cases: list[Case], good: Revision, bad: Revision, selection: Selection
) -> list[Comparison]:
    before, after = session.runner.require([(good, cases), (bad, cases)])
    return [compare_case(case, before[case], after[case], selection) for case in cases]


def _shrunk(
    session: Session,
    case: Case,
    change: Change,
    ends: tuple[Revision, Revision],
    selection: Selection,
    out: Path,
    networks: int,
) -> Find:
    reduction = reduce(session.runner, case, change, [ends], session.cache / "drafts", selection.tolerance)
    text = reduction.text or case.config.path.read_text()
    (shown,) = _compare(
        session, [dataclasses.replace(case, config=generated_config(text, session.cache / "drafts"))], *ends, selection
    )
    name = re.sub(r"\W", "_", f"{change.layer_class or 'network'}_{change.kind}")
    file = out / f"{name}_{hashlib.sha256(text.encode()).hexdigest()[:6]}.config"
    publish(file, text.encode())
    sides = [side.snapshot.layers for side in (shown.before, shown.after) if isinstance(side, Build)]
    layers = max((sum(layer.layer_class != "extern_data" for layer in side) for side in sides), default=0)
    cause = next((item for item in shown.changes if item.kind == change.kind and not item.caused_by), change)
    return Find(file, case.mode, layers, networks, shown.changes or [change], cause)
