"""Gets the outcome of each case at each revision, and builds only those that are not known yet."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from shapeguard.core.case import Case
from shapeguard.core.errors import UntestableError
from shapeguard.core.loaders import LOADERS
from shapeguard.core.revision import Package, Revision, display_name
from shapeguard.probe.protocol.environment import Environment
from shapeguard.probe.protocol.inspection import Findings
from shapeguard.probe.protocol.messages import Build, Job, Outcome, PackageCopy, Task, Unfinished, Untestable
from shapeguard.revisions.distributions import main_module
from shapeguard.revisions.environment import probe_variables
from shapeguard.revisions.kinds import Workspace
from shapeguard.runner.cache import Cache, Inputs
from shapeguard.runner.client import BuildOrder
from shapeguard.runner.lacking import judged
from shapeguard.runner.reuse import Reuse
from shapeguard.runner.reuse.line import Line
from shapeguard.system.threads import meanwhile, side_by_side

Wanted = Sequence[tuple[Revision, Iterable[Case]]]
CaseAt = tuple[Revision, Case]
_Key = tuple[Hashable, Case, Task]
"""It starts with a revision's identity."""


class Progress:
    """Is told of the builds as they go. This base class shows nothing."""

    def start(self, revisions: Sequence[str], cases: int) -> None:
        """Cases that the cache lacks are about to be built, at the revisions with these labels."""

    def advance(self) -> None:
        """One of them is done."""

    def note(self, text: str) -> None:
        """Something else is being done, such as fetching a release."""

    def confirm(self, question: str) -> bool:
        """Ask the user. Where there is none, the answer is no."""
        return False


class Builder(Protocol):
    @property
    def width(self) -> int:
        """How many cases it builds at a time."""

    def start(self, environment: Environment, loader: str) -> None:
        """Get ready for cases of this loader, without waiting for that."""

    def run(self, orders: Sequence[BuildOrder]) -> Iterator[tuple[int, Outcome]]:
        """Yield one outcome for each order, after the order's index, as they arrive."""

    def refresh(self) -> None:
        """Drop what it has imported, if that may have changed on disk."""

    def close(self) -> None: ...


class Runner:
    def __init__(
        self,
        workspaces: Mapping[str, Workspace],
        cache: Path,
        builder: Callable[[Inputs], Builder],
        jobs: int,
        progress: Progress,
        *,
        reuses: bool,
    ) -> None:
        self._workspaces, self.jobs, self._progress, self._reuses = workspaces, jobs, progress, reuses
        self._trees = next(iter(workspaces.values())).trees
        self.overlays = next(iter(workspaces.values())).overlays
        self._inputs = Inputs(probe_variables())
        self._cache = Cache(cache / "builds", self._inputs)
        self._tensors = cache / "tensors"
        self._builder = functools.cache(lambda: builder(self._inputs))
        self.forget()

    def forget(self) -> None:
        """Drop what is kept in memory, since the user may have edited configs and what they read."""
        self._inputs.forget()
        if self._builder.cache_info().currsize:
            self._builder().refresh()
        self.built: set[Hashable] = set()
        """The identities of the revisions at which something had to be built."""
        self.reuse = Reuse(self._trees, self._cached) if self._reuses else None
        # One outcome holds for a whole command, even one that the cache would not keep.
        self._known: dict[_Key, Outcome] = {}
        self._reused: set[_Key] = set()
        self.overlays.forget_failures()
        self._seconds: dict[Path, float] = {}

    @property
    def width(self) -> int:
        """How many cases are built at a time, here or on the cluster."""
        return self._builder().width

    def inputs_read(self) -> dict[str, str]:
        """Return the paths outside the revisions that this command's builds have used, as they found them."""
        builds = (outcome for outcome in self._known.values() if isinstance(outcome, Build))
        found = {key: state for build in builds for key, state in build.inputs.items()}
        return {key: state for key, state in found.items() if key.startswith(("file:", "exists:", "list:"))}

    def states_of(self, inputs: Iterable[str]) -> dict[str, str]:
        return {key: self._inputs.state(key) for key in inputs}

    def is_reused(self, revision: Revision, case: Case) -> bool:
        """Return whether the snapshot that is known for a case was taken over from another commit."""
        return (revision.identity, case, "snapshot") in self._reused

    def stop_reusing(self) -> None:
        """Drop all snapshots that were taken over, and take over no more."""
        self._known = {key: outcome for key, outcome in self._known.items() if key not in self._reused}
        self.reuse, self._reused = None, set()

    def build(self, wanted: Wanted, *, task: Task = "snapshot", reusing: bool = False) -> list[dict[Case, Outcome]]:
        """Return the outcomes at each revision. With `reusing`, a snapshot may be that of another revision."""
        listed = [(revision, list(dict.fromkeys(cases))) for revision, cases in wanted]
        self._fetch(listed)
        missing = {
            (revision.identity, case): revision
            for revision, cases in listed
            for case in cases
            if not self._recall(revision, case, task, reusing)
        }
        if missing:
            self._run(items := [(revision, case) for (_, case), revision in missing.items()], task)
            for revision in dict.fromkeys(revision for revision, _ in items if revision.has_dependencies):
                self._retry_with_older_dependencies(
                    revision, [case for other, case in items if other == revision], task
                )
        known = [{case: self._known[revision.identity, case, task] for case in cases} for revision, cases in listed]
        return [judged(self._workspaces, revision, own) for (revision, _), own in zip(listed, known, strict=True)]

    def require(
        self, wanted: Wanted, *, task: Task = "snapshot", reusing: bool = False
    ) -> list[dict[Case, Build | Unfinished]]:
        """Build as `build` does, and raise if a revision cannot be imported."""
        results = []
        for (revision, _), outcomes in zip(wanted, self.build(wanted, task=task, reusing=reusing), strict=True):
            for outcome in outcomes.values():
                if isinstance(outcome, Untestable):
                    names = " or ".join(display_name(package.name) for package in revision.tested)
                    subject = "the packages" if revision.is_environment else names
                    if revision.has_dependencies and not self._obstacle(revision) and self.overlays.of(revision):
                        subject += f" (with {', '.join(' '.join(item[:2]) for item in self.overlays.of(revision))})"
                    raise UntestableError(
                        f"{subject} cannot be imported at {revision.label}: "
                        f"{outcome.reason}. Choose another revision, or an environment that suits it with --python; "
                        "-v gives the traceback.",
                        revision.spec,
                    )
            results.append({case: item for case, item in outcomes.items() if not isinstance(item, Untestable)})
        return results

    def inspect(self, pairs: Sequence[tuple[CaseAt, CaseAt]]) -> list[tuple[Findings, Findings] | None]:
        """Run the two jobs of each inspection, one after the other. Return None for one that has failed."""

        def findings(side: CaseAt) -> Findings | None:
            outcome = self._known.get((side[0].identity, side[1], "snapshot"))
            return outcome.findings if isinstance(outcome, Build) else None

        missing = [pair for pair in pairs if not all(self._recall(*side, "snapshot", False) for side in pair)]
        while missing:
            # The tensors of a few cases at a time are on disk.
            some, missing = missing[: 4 * self.jobs], missing[4 * self.jobs :]
            self._tensors.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._tensors) as scratch:
                folders = {first: tempfile.mkdtemp(dir=scratch) for first, _ in some}
                self._run(list(folders), "snapshot", folders)
                if seconds := {second: folders[first] for first, second in some if findings(first)}:
                    self._run(list(seconds), "snapshot", seconds)
        found = (map(findings, pair) for pair in pairs)
        return [(first, second) if first and second else None for first, second in found]

    def build_line(self, revisions: Sequence[Revision], cases: Sequence[Case]) -> None:
        """Get the snapshots at a line of revisions, for `build` to return with `reusing`."""

        def known(revision: Revision, case: Case) -> Outcome | None:
            # What an earlier command has built may serve for the ends of the line.
            is_known = self._recall(revision, case, "snapshot", revision is revisions[0] or revision is revisions[-1])
            return self._known[revision.identity, case, "snapshot"] if is_known else None

        everything = [(revision, list(cases)) for revision in revisions]
        if not self.reuse:
            self.build(everything)
            return
        self._fetch(everything)
        line = Line(self.reuse, revisions, cases, known, self._take_over)

        def export(revision: Revision | None) -> None:
            for package in revision.packages if revision else ():
                self._trees.root(package)

        while wanted := line.next_round(lambda: self.width):
            with meanwhile(map(export, line.look_ahead())):
                self.build(wanted)

    def _retry_with_older_dependencies(self, revision: Revision, cases: list[Case], task: Task) -> None:
        def outcomes() -> dict[_Key, Outcome]:
            return {key: self._known[key] for key in ((revision.identity, case, task) for case in cases)}

        def failures() -> int:
            return sum(isinstance(outcome, Untestable) for outcome in outcomes().values())

        first, count = outcomes(), failures()
        with self.overlays.of_its_time(revision) if count else contextlib.nullcontext() as keep:
            if keep:
                self._run([(revision, case) for case in cases], task)
                if failures() < count:
                    keep()
                else:
                    self._known.update(first)

    def _key(self, revision: Revision, case: Case, task: Task) -> str:
        code = revision.environment, revision.packages, self.overlays.of(revision)
        return self._cache.key(code, _job(revision, case, task), case.attempt)

    def _cached(self, revision: Revision, case: Case) -> Build | None:
        return self._cache.get(self._key(revision, case, "snapshot"))

    def _obstacle(self, revision: Revision) -> Untestable | None:
        """Return why a revision cannot be built, if that shows before it is imported."""
        if lacking := next((package for package in revision.tested if package.content is None), None):
            return Untestable(lacking.problem or f"it has no {lacking.name}/ package")
        try:
            self.overlays.of(revision)
        except UntestableError as error:
            return Untestable(str(error))
        return None

    def _fetch(self, wanted: Sequence[tuple[Revision, list[Case]]]) -> None:
        """Fetch the releases and the overlays that are new, while the framework is imported."""
        new = [(revision, cases) for revision, cases in wanted if cases and not self.overlays.is_known(revision)]
        for revision, cases in new:
            for loader in {_loader(revision, case) for case in cases if case.config.is_model_file}:
                self._builder().start(revision.environment, loader)
        self.overlays.fetch(dict.fromkeys(revision for revision, _ in new))

    def _recall(self, revision: Revision, case: Case, task: Task, reusing: bool) -> bool:
        """Look an outcome up without building, and return whether it is known."""
        key = revision.identity, case, task
        if key in self._known and (reusing or key not in self._reused):
            return True
        if outcome := self._obstacle(revision) or self._cache.get(self._key(revision, case, task)):
            self._remember(revision, case, task, outcome)
        elif outcome := self.reuse.find(revision, case) if reusing and self.reuse else None:
            self._take_over(revision, case, outcome)
        return outcome is not None

    def _take_over(self, revision: Revision, case: Case, build: Build) -> None:
        """Let another revision's build stand for this one's. It stays out of the cache, and so out of goldens."""
        key: _Key = revision.identity, case, "snapshot"
        if key not in self._known:
            self._known[key] = build
            self._reused.add(key)

    def _remember(self, revision: Revision, case: Case, task: Task, outcome: Outcome) -> None:
        self._known[revision.identity, case, task] = outcome
        self._reused.discard((revision.identity, case, task))
        if isinstance(outcome, Build):
            self._seconds[case.config.path] = max(outcome.seconds, self._seconds.get(case.config.path, 0))
            if self.reuse and task == "snapshot":
                self.reuse.add(revision, case, outcome)

    def _run(self, missing: list[CaseAt], task: Task, tensors: Mapping[CaseAt, str] | None = None) -> None:
        def cost(item: CaseAt) -> tuple[float, int]:
            path = item[1].config.path
            return self._seconds.get(path, 0), path.stat().st_size if path.exists() else 0

        revisions = list(dict.fromkeys(revision for revision, _ in missing))
        # The longest start first, so that none is left to run alone at the end. Revisions stay in their order, in which
        # each shares most of its code with the one before.
        missing.sort(key=cost, reverse=True)
        ranks = {revision: index for index, revision in enumerate(revisions)}
        missing.sort(key=lambda item: ranks[item[0]])
        self._progress.start([revision.label for revision in revisions], len(missing))
        self.built.update(revision.identity for revision in revisions)
        side_by_side(self._trees.root, {package for revision in revisions for package in revision.packages})
        copies: dict[Revision, tuple[tuple[PackageCopy, ...], tuple[str, ...]]] = {}
        for revision in revisions:
            try:
                copies[revision] = (
                    tuple(self._copy(item, revision) for item in revision.packages),
                    tuple(map(str, self.overlays.folders(revision))),
                )
            except UntestableError as error:
                for case in (case for other, case in missing if other == revision):
                    self._remember(revision, case, task, Untestable(str(error)))
                    self._progress.advance()
        missing, orders = [item for item in missing if item[0] in copies], []
        for revision, case in missing:
            job = replace(_job(revision, case, task), tensors=tensors[revision, case] if tensors else "")
            orders.append(BuildOrder(revision.environment, *copies[revision], job))
        for index, outcome in self._builder().run(orders):
            revision, case = missing[index]
            if isinstance(outcome, Build):
                self._cache.put(self._key(revision, case, task), outcome)
            self._remember(revision, case, task, outcome)
            self._progress.advance()

    def _copy(self, package: Package, revision: Revision) -> PackageCopy:
        workspace = self._workspaces.get(package.name) or next(iter(self._workspaces.values()))
        folder = self._trees.folder(package)
        return PackageCopy(
            package.name if package.is_partial else main_module(folder, package.name),
            str(folder / package.name if package.is_partial else self._trees.root(package)),
            str(folder),
            absent=tuple(item.path for item in package.absent),
            originals=tuple(map(str, workspace.own_folders(package.name))),
            is_tested=package in revision.tested,
            is_partial=package.is_partial,
        )


def _loader(revision: Revision, case: Case) -> str:
    usable = (name for name in case.config.loaders if revision.has(LOADERS[name].framework))
    return next(usable, case.config.loaders[0])


def _job(revision: Revision, case: Case, task: Task) -> Job:
    config = case.config
    return Job(
        config=str(config.path),
        workdir=str(config.workdir or config.path.parent),
        loader=_loader(revision, case),
        mode=case.mode,
        task=task,
        draft=config.draft,
        overrides=case.overrides,
        import_paths=[str(path) for path in config.import_paths],
        paths=config.paths,
        epoch=config.epoch,
        step=case.step,
        values=bool(case.values),
        checkpoint=str(case.checkpoint.path) if case.checkpoint and task != "laws" else "",
        inputs=str(case.inputs.path) if case.inputs and task != "laws" else "",
        given=case.given,
        format=case.format,
        optional_config=config.optional,
        optional_mode=case.optional,
        main_mode=config.main_mode,
        is_loader_certain=len(config.loaders) == 1,
        prelude=config.prelude,
        up_to=case.up_to,
        seeds=case.seeds,
        float64=case.float64,
        scope=case.scope,
        inspection=case.inspection,
    )
