"""Shrinks a config to a small one that shows the same change between the same two revisions.

First a bold cut: the cause's layer alone, fed by inputs with the dims of its sources, and then ever more of what lies
upstream, until a draft shows the change. Then layers and options are taken away for as long as it still does. Every
draft that is kept has been built on both sides.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shapeguard.bisect.evidence import Key
from shapeguard.compare import Change, Tolerance, compare
from shapeguard.core.case import Case, Config
from shapeguard.returnn.reducer.draft import Draft, Place
from shapeguard.returnn.reducer.extract import cuts
from shapeguard.revisions import Revision
from shapeguard.runner import Build, Runner
from shapeguard.system.files import publish

_MOST_DRAFTS = 600


@dataclass(frozen=True)
class Reduction:
    case: Case
    culprit: Revision
    text: str | None
    """None if no standalone config shows the change."""
    layers: int = 0
    reason: str = ""


def reduce(
    runner: Runner,
    case: Case,
    change: Change,
    stretches: Sequence[tuple[Revision, Revision]],
    folder: Path,
    tolerance: Tolerance,
) -> Reduction:
    """The first stretch is from the culprit's parent to the culprit. The result shows the change in each."""
    culprit = stretches[0][1]
    builds = [runner.build(revision, [case], task="export")[case] for revision in stretches[0]]
    build = next((item for item in builds if isinstance(item, Build) and item.snapshot.layers), None)
    if build is None or build.export is None:
        why = "only a net dict can be reduced" if build else "the config could not be built again"
        return Reduction(case, culprit, None, reason=why)
    whole = Draft.of(build.export, change.layer)
    judge = _Judge(runner, case, change, stretches, folder, tolerance)
    opaque: dict[Place, str] = {}
    for cut in cuts(whole, {layer.name: layer for layer in build.snapshot.layers}):
        opaque = opaque or cut.opaque()
        draft = cut.without(list(cut.opaque()))
        if judge.passing([draft]):
            draft = _shrink(draft, judge)
            comment = f"Layer {draft.subject!r} changes ({change.kind}) in {culprit.label}, in mode {case.mode}."
            return Reduction(case, culprit, draft.text(comment), len(draft.layers()))
    if opaque:
        options = ", ".join(f"{'/'.join(map(str, place[1:] or place))} is {what}" for place, what in opaque.items())
        return Reduction(case, culprit, None, reason=f"it needs options that cannot be written out: {options}")
    return Reduction(case, culprit, None, reason="its network does not show the change without the config's own code")


def _shrink(draft: Draft, judge: "_Judge") -> Draft:
    while True:
        start = draft
        for places_of in (Draft.layers, Draft.options):
            places = places_of(draft)
            spare = [places[index] for index in judge.passing([draft.without([place]) for place in places])]
            draft = _drop(draft, spare, judge)
        if draft == start:
            return draft


def _drop(draft: Draft, places: list[Place], judge: "_Judge") -> Draft:
    """Each of the places can go alone. Drop all at once if that works, else try by halves."""
    if places and judge.passing([smaller := draft.without(places)]):
        return smaller
    if len(places) < 2:
        return draft
    middle = len(places) // 2
    return _drop(_drop(draft, places[:middle], judge), places[middle:], judge)


@dataclass
class _Judge:
    _runner: Runner
    _original: Case
    _change: Change
    _stretches: Sequence[tuple[Revision, Revision]]
    _folder: Path
    _tolerance: Tolerance
    _tried: set[str] = field(default_factory=set)

    def passing(self, drafts: Sequence[Draft]) -> list[int]:
        """The indices of the drafts that show the change. Once too many have been built, no new one does."""
        cases = {index: case for index, draft in enumerate(drafts) if (case := self._case(draft))}
        for stretch in self._stretches:
            before, after = self._runner.build_all([(revision, cases.values()) for revision in stretch])
            exact = stretch == self._stretches[0]
            cases = {
                index: case
                for index, case in cases.items()
                if isinstance(old := before[case], Build)
                and isinstance(new := after[case], Build)
                and any(
                    self._is_it(found, drafts[index], exact)
                    for found in compare(old.snapshot, new.snapshot, self._tolerance)
                )
            }
        return list(cases)

    def _is_it(self, found: Change, draft: Draft, exact: bool) -> bool:
        wanted = self._change
        if (found.kind, found.level) != (wanted.kind, wanted.level):
            return False
        if not exact:
            return True
        if found.layer != draft.subject or found.caused_by:
            return False
        # A cut feeds the layer other numbers.
        if found.kind in ("values", "lengths"):
            return Key.of(found).fails == Key.of(wanted).fails
        sides = [(found.before, wanted.before), (found.after, wanted.after)]
        if found.kind == "build":
            return all((one or "").split(":")[:2] == (other or "").split(":")[:2] for one, other in sides)
        # A cut alters the names of layers and variables, and these kinds are told in them.
        if found.kind == "params":
            return all((one or "").rpartition(" [")[2] == (other or "").rpartition(" [")[2] for one, other in sides)
        if found.kind in ("dim_identity", "beam"):
            return all((one or "").split()[:2] == (other or "").split()[:2] for one, other in sides)
        return all(one == other for one, other in sides)

    def _case(self, draft: Draft) -> Case | None:
        text = draft.text()
        if text not in self._tried and len(self._tried) >= _MOST_DRAFTS:
            return None
        self._tried.add(text)
        return Case(draft_config(text, self._folder), self._original.mode, values=self._original.values)


def draft_config(text: str, folder: Path) -> Config:
    """Each has a folder of its own, as a build mirrors the folder of its config and the one above."""
    name = hashlib.sha256(text.encode()).hexdigest()[:32]
    path = folder / name[:2] / name[2:] / "draft.config"
    publish(path, text.encode(), durable=False)
    return Config(path.name, path)
