"""The result for one case on two sides, and the revisions that a search blames for its changes."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeGuard

from shapeguard.core.case import Case
from shapeguard.core.change import Change, ChangeKey
from shapeguard.core.revision import Move, Revision
from shapeguard.probe.protocol.inspection import OutputDifference
from shapeguard.probe.protocol.messages import Build, Outcome, Unfinished
from shapeguard.probe.protocol.snapshot import Layer

Status = Literal["same", "changed", "new", "missing", "partial", "unbuildable", "unfinished"]
Verdict = Literal["good", "bad", "skip"]


def is_built(outcome: Outcome | None) -> TypeGuard[Build]:
    return isinstance(outcome, Build) and not outcome.snapshot.failure


def is_passed_over(outcome: Outcome) -> bool:
    return isinstance(outcome, Build) and bool(outcome.snapshot.failure and outcome.snapshot.failure.passed_over)


def layers_of(outcome: Outcome | None) -> tuple[Layer, ...]:
    return outcome.snapshot.layers if isinstance(outcome, Build) else ()


class Gap(NamedTuple):
    """A layer whose values were not compared."""

    layer: str
    reason: str
    harmless: bool = False
    """Whether there is nothing to compare, or the enclosing layer's values cover this one."""
    one_sided: bool = False


class Impact(NamedTuple):
    """Whether each is affected. None means that this was not established."""

    checkpoint: bool | None = None
    inference: bool | None = None
    training: bool | None = None

    @property
    def is_ruled_out(self) -> bool:
        """Whether the model is shown to be the same. Training may be unknown, as it is wherever there is no loss."""
        return self.checkpoint is self.inference is False and not self.training


class OutputEffect(NamedTuple):
    """What becomes of one output on the main batch, with the train flag off."""

    layer: str
    differs: bool
    distance: float
    """An estimate, as a share of its size. It is infinite if the elements cannot be paired."""
    elements: OutputDifference | None = None
    """Known only where both revisions were run."""


class LayerDistance(NamedTuple):
    """An estimate of how much a layer's values differ, and the tolerance. Both are shares of their size."""

    layer: str
    distance: float
    """It is infinite if the elements cannot be paired, as where one side has NaN or another shape."""
    limit: float


@dataclass(frozen=True)
class Comparison:
    config: str
    mode: str
    status: Status
    changes: list[Change] = field(default_factory=list)
    before: Build | Unfinished | None = None
    after: Build | Unfinished | None = None
    case: Case | None = None
    """None for a golden whose config is gone."""
    gaps: list[Gap] = field(default_factory=list)
    not_exercised: list[str] = field(default_factory=list)
    """What the run left out without leaving a layer unchecked, in a phrase each."""
    unused_package: str | None = None
    """The package under test, if the case is not called unchanged because it never imports that."""
    impact: Impact = field(default_factory=Impact)
    in_float64: bool = False
    """Whether the changes are those of a run in float64, since the usual run has further ones that are rounding."""
    outputs: list[OutputEffect] = field(default_factory=list)
    loss: tuple[float | None, float | None] | None = None
    """With the user's checkpoint or inputs: each output, and the total loss of training before and after."""
    base_config: str | None = None
    """The config of the old side, if that is another."""
    golden_notes: list[str] = field(default_factory=list)
    """What a golden of an old format lacks or got wrong, in a sentence each."""
    distances: list[LayerDistance] = field(default_factory=list)
    """For a change in values, each layer's distance on the batch that shows the first change."""

    @property
    def label(self) -> str:
        return f"{self.config} ({self.mode})"

    @property
    def is_unfinished(self) -> bool:
        """Whether shapeguard or the machine kept it from being compared. A failure on both sides is not that."""
        return self.status == "unfinished" or (self.status == "partial" and any(gap.one_sided for gap in self.gaps))

    @property
    def stops_being_guarded(self) -> bool:
        """Whether the case, or a part of its step, worked before and fails now. Such a golden hides later changes."""
        before, after = self.before, self.after
        return isinstance(before, Build) and isinstance(after, Build) and after.snapshot.fails_where(before.snapshot)

    @property
    def builds_on_one_side(self) -> bool:
        return is_built(self.before) != is_built(self.after)


class Undoing(NamedTuple):
    """That a culprit takes back what an earlier one has changed in a case."""

    earlier: "Culprit"
    case: Case
    causes: frozenset[ChangeKey]
    """Those of the later culprit's causes that do so."""
    is_whole: bool
    """Whether the layers of the earlier culprit's causes in this case have no change of their own left."""
    is_as_before: bool
    checkpoints_fit: bool
    """These two compare the case with what it was before the earlier culprit."""


@dataclass(frozen=True)
class Culprit:
    candidates: list[Revision]
    """One revision, those of a drift, or all that may be the culprit where untestable ones hide it. Oldest first."""
    before: Revision
    changes: dict[Case, list[Change]]
    on_good_branch: bool = False
    """Whether GOOD has this revision, and BAD lacks it."""
    commits: dict[Revision, str | None] = field(default_factory=dict)
    """The commit of `before` and of each candidate."""
    verdicts: list[tuple[Verdict, Revision]] = field(default_factory=list)
    impacts: dict[Case, Impact] = field(default_factory=dict)
    is_drift: bool = False
    """Whether the candidates make the change together, while each stays inside the tolerance."""
    previous_release: str | None = None
    yanked: list[Revision] = field(default_factory=list)
    """The releases between `before` and `after`, which the search has left out."""
    are_releases_searched: bool = True
    """False if a distribution has moved between two environments, and no index has its releases in between."""
    dependencies: list[Move] = field(default_factory=list)
    """The distributions that have moved together with it."""
    by_itself: bool | None = None
    """With `dependencies`: whether any of the change shows without their moves. None means unknown."""
    undoings: list[Undoing] = field(default_factory=list)
    """Only a scan finds them."""
    commit_command: str | None = None
    """For a release of RETURNN, the command that finds the commit in a clone."""

    @property
    def after(self) -> Revision:
        return self.candidates[-1]

    @property
    def is_exact(self) -> bool:
        return len(self.candidates) == 1

    @property
    def undoes(self) -> list["Culprit"]:
        """The earlier culprits of which it takes back a change."""
        return list({tuple(item.earlier.candidates): item.earlier for item in self.undoings}.values())


@dataclass(frozen=True)
class SearchResult:
    culprits: list[Culprit] = field(default_factory=list)
    """Oldest first."""
    flaky: dict[Case, Revision] = field(default_factory=dict)
    unconfirmed: dict[Case, str] = field(default_factory=dict)
    """The cases whose changes have no culprit, each with the reason."""
    untested: list[Revision] = field(default_factory=list)
    """The revisions that a scan could not test, and the releases that any search could not, or has left out."""
    scanned: list[Revision] = field(default_factory=list)
    """For a scan, all its revisions, oldest first."""
    reasons: dict[Revision, str] = field(default_factory=dict)
    """Why each of the untested releases is so."""
    affected: list[Revision] = field(default_factory=list)
    """Those of the `scanned` that are shown to differ from the start as some culprit has made them."""
