"""`fuzz`: compares generated networks between two revisions, and reduces one for each distinct cause."""

import hashlib
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from shapeguard.commands.session import Session
from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case, Mode
from shapeguard.core.change import Change, Selection
from shapeguard.core.comparison import Comparison, layers_of
from shapeguard.core.errors import UsageError
from shapeguard.core.kinds import Kind
from shapeguard.core.results import Find, Fuzzing
from shapeguard.core.revision import RETURNN, Revision
from shapeguard.returnn import hunks
from shapeguard.returnn.configtext import generated_config
from shapeguard.returnn.reducer.reduce import Reducer
from shapeguard.settings.options import DEFAULT_EXAMPLES, FuzzArguments
from shapeguard.system.files import check_writable, publish


def run(session: Session, arguments: FuzzArguments) -> Fuzzing:
    # The generator loads the whole built-in corpus, which other commands should not wait for.
    from shapeguard.returnn.fuzz.networks import CLASSES, rounds

    if session.given.modes or session.given.epoch:
        raise UsageError("fuzz chooses each network's mode, and they have no epochs. Leave out --mode and --epoch.")
    if unknown := sorted(set(arguments.layer_class) - set(CLASSES)):
        raise UsageError(f"cannot generate the layer class {unknown[0]!r}. Choose from: {', '.join(CLASSES)}.")
    session.refuse_given_files("fuzz")
    if list(session.sources.clones) != [RETURNN]:
        raise UsageError("fuzz generates net dicts, and so tests RETURNN alone. Leave out other packages.")
    check_writable("--out", Path(arguments.out, "file"))
    good, bad = map(session.resolver.resolve, (arguments.good, arguments.bad))
    fuzzer = _Fuzzer(session, good, bad, session.selection(arguments.strict), Path(arguments.out))
    # The time limit bounds the search, and not the reductions after it.
    deadline = time.monotonic() + (arguments.time or math.inf)
    touched = hunks.touched_classes(session.resolver.folder(good), session.resolver.folder(bad), CLASSES)
    limit = arguments.examples or (None if arguments.time else DEFAULT_EXAMPLES)
    comparisons: list[Comparison] = []
    for networks in rounds(arguments.seed, limit, arguments.layer_class, touched, session.processes.scratch):
        comparisons += fuzzer.compare(networks)
        if time.monotonic() > deadline:
            break
    favoured = [] if arguments.layer_class else touched
    return Fuzzing(good, bad, arguments.seed, comparisons, fuzzer.finds(comparisons), favoured, fuzzer.selection.strict)


@dataclass(frozen=True)
class _Fuzzer:
    session: Session
    good: Revision
    bad: Revision
    selection: Selection
    out: Path

    def compare(self, networks: Iterable[tuple[str, Mode]]) -> list[Comparison]:
        values, overrides = self.session.options.values, self.session.given.overrides
        configs = ((generated_config(text, self.session.drafts), mode) for text, mode in networks)
        cases = [
            Case(config, mode, values=values, step=self.session.options.step).with_overrides(overrides)
            for config, mode in configs
        ]
        before, after = self.session.runner.require([(self.good, cases), (self.bad, cases)])
        return [compare_case(case, before[case], after[case], self.selection) for case in cases]

    def finds(self, comparisons: list[Comparison]) -> list[Find]:
        """Reduce the smallest network for each pair of a layer class and a kind that is a cause."""
        showing: dict[tuple[str | None, Kind], dict[Case, Change]] = defaultdict(dict)
        for item in comparisons:
            for change in item.changes:
                if item.case and not change.caused_by and self.selection.counts(change):
                    showing[change.layer_class, change.kind].setdefault(item.case, change)
        finds: dict[Path, Find] = {}
        for category, changes in showing.items():
            # A layer that changes in two ways gives one file.
            shown = (change for find in finds.values() for change in find.changes if not change.caused_by)
            if all((change.layer_class, change.kind) != category for change in shown):
                case = min(changes, key=lambda case: case.config.path.stat().st_size)
                find = self._reduced(case, changes[case], len(changes))
                finds[find.file] = find
        return list(finds.values())

    def _reduced(self, case: Case, change: Change, networks: int) -> Find:
        session, ends = self.session, [(self.good, self.bad)]
        reduction = Reducer(session.runner, case, change, ends, session.drafts, self.selection.tolerance).run()
        text = reduction.text or case.config.path.read_text()
        (shown,) = self.compare([(text, case.mode)])
        name = re.sub(r"\W", "_", f"{change.layer_class or 'network'}_{change.kind}")
        file = self.out / f"{name}_{hashlib.sha256(text.encode()).hexdigest()[:6]}.config"
        publish(file, text.encode())
        sides = map(layers_of, (shown.before, shown.after))
        layers = max(sum(layer.layer_class != "extern_data" for layer in side) for side in sides)
        cause = next((item for item in shown.changes if item.kind == change.kind and not item.caused_by), change)
        return Find(file, case.mode, layers, networks, shown.changes or [change], cause)
