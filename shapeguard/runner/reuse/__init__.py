"""Takes a snapshot over from another commit, if nothing differs that its build depended on."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Mapping

from shapeguard.core.case import Case
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import WHOLE_FILE, Build
from shapeguard.revisions.repository import Repository
from shapeguard.runner import outline

Footprint = Mapping[str, list[str]]
_CANDIDATES = 2


class Reuse:
    def __init__(self, repositories: Mapping[str, Repository]) -> None:
        self._repositories = repositories
        self._edited_modules = {name: functools.cache(item.edited_modules) for name, item in repositories.items()}
        self._builds: dict[Case, dict[Revision, Build]] = defaultdict(dict)

    def add(self, revision: Revision, case: Case, build: Build) -> None:
        if build.footprint is not None:
            self._builds[case].pop(revision, None)
            self._builds[case][revision] = build

    def latest_footprint(self, case: Case) -> Footprint | None:
        return next((build.footprint for build in reversed(self._builds[case].values())), None)

    def find(self, revision: Revision, case: Case) -> Build | None:
        """Return a build that holds for this revision too. It tries the latest, since a search closes in on them."""
        latest = itertools.islice(reversed(self._builds[case].items()), _CANDIDATES)
        return next((build for other, build in latest if not self.may_differ(other, revision, build.footprint)), None)

    def may_differ(self, one: Revision, other: Revision, footprint: Footprint | None) -> bool:
        if footprint is None or (one.environment, one.fixed) != (other.environment, other.fixed):
            return True
        pairs = zip(one.each_part, other.each_part, strict=True)
        return any(self._part_may_differ(*pair, footprint) for pair in pairs)

    def _part_may_differ(self, one: Revision, other: Revision, footprint: Footprint) -> bool:
        name, trees = one.package.name, (one.package.content, other.package.content)
        if None in trees or not one.kind == other.kind == "commit":
            return True
        edited = self._edited_modules[name](*trees)
        if edited is None:
            return True
        for path in edited.keys() & footprint.keys():
            if WHOLE_FILE in footprint[path]:
                return True
            old, new = self._repositories[name].objects.blobs(edited[path])
            if outline.may_matter(old, new, footprint[path]):
                return True
        return False
