"""Takes a snapshot over from another revision, where nothing differs that its build depended on."""

from collections import defaultdict
from collections.abc import Mapping

from shapeguard.core.case import Case
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.tracking.footprint import WHOLE
from shapeguard.revisions import Revision, Sources
from shapeguard.runner import outline

Footprint = Mapping[str, list[str]]
_TRIED = 2


class Reuse:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._known: dict[Case, dict[Revision, Build]] = defaultdict(dict)

    def note(self, revision: Revision, case: Case, build: Build) -> None:
        if build.footprint is not None:
            self._known[case].pop(revision, None)
            self._known[case][revision] = build

    def latest(self, case: Case) -> Footprint | None:
        return next((build.footprint for build in reversed(self._known[case].values())), None)

    def find(self, revision: Revision, case: Case) -> Build | None:
        """A search closes in, so the revisions that it has looked at last are the nearest."""
        for other, build in list(self._known[case].items())[: -_TRIED - 1 : -1]:
            if build.footprint is not None and not self.may_differ(other, revision, build.footprint):
                return build
        return None

    def may_differ(self, one: Revision, other: Revision, footprint: Footprint) -> bool:
        edited = self._sources.edited_modules(one, other)
        if edited is None:
            return True
        for path in edited.keys() & footprint.keys():
            old, new = self._sources.blobs(edited[path])
            if WHOLE in footprint[path] or outline.may_matter(old, new, footprint[path]):
                return True
        return False
