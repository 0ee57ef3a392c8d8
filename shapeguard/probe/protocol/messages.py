"""The requests of the host and the replies of the probe's server. Each is one line of JSON.

The server's stdin is a socket, over which the host passes a further socket for each revision. On that, the host sends
one `ImportRequest` and then any number of `BuildRequest`s. The replies to each of those end with one that is `done`.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Hashable, Iterable, Literal, NamedTuple, Sequence, Union

from .footprint import Footprint
from .inspection import Findings, Inspection, Scope
from .inventory import Inventory
from .snapshot import FORMAT, GivenFiles, Seed, Snapshot, Values

Task = Literal["snapshot", "export", "laws", "inventory"]
Law = Literal["unrelated_dims", "axis_order", "declared_output", "beam", "batch", "out_type"]

LISTING = "*"
"""Ends a path that was looked for, if the folder before it was listed in a partial copy."""


def encode(message: object) -> bytes:
    """Return the line of a request. Its paths arrive unaltered, also those that are not UTF-8."""
    return json.dumps(message, default=vars).encode() + b"\n"


def encode_reply(reply: Reply) -> bytes:
    """Return the line of a reply. Bytes that are not UTF-8 are replaced, since its texts go into files and reports."""
    return json.dumps(reply, default=_as_json, ensure_ascii=False).encode(errors="replace") + b"\n"


def _as_json(value: Any) -> Any:
    return sorted(value) if isinstance(value, frozenset) else vars(value)


@dataclass(frozen=True)
class Job:
    """One case to build."""

    config: str
    workdir: str
    loader: str
    mode: str
    task: Task = "snapshot"
    """Besides the snapshot, `export` asks for the config's network as source, `laws` for their trials, and
    `inventory` for what `fix` needs to know."""
    overrides: Sequence[tuple[str, str]] = ()
    import_paths: Sequence[str] = ()
    paths: Sequence[tuple[str, str]] = ()
    """Folders that the user's code names, each with the one to use in its place."""
    epoch: int | None = None
    step: int | None = None
    values: bool = False
    checkpoint: str = ""
    inputs: str = ""
    """The user's files that take the place of the seeded variables and of the main batch."""
    given: GivenFiles | None = None
    format: int = FORMAT
    """The format of golden whose way of running a case to follow."""
    optional_config: bool = False
    """Whether to pass the case over if the file defines no network."""
    optional_mode: bool = False
    """Whether to pass the case over if the config lacks the mode."""
    main_mode: str = "train"
    """The mode in which a failure is reported, if the config fails before its modes are known."""
    is_loader_certain: bool = True
    """Whether the config's text shows its loader."""
    prelude: str = ""
    """The imports that a model file starts with. They are run once for all its builds at a revision."""
    up_to: Sequence[str] = ()
    """The layers of a net dict to build, with all that they need. Without any, it is built whole."""
    seeds: Sequence[tuple[str, Seed | None]] = ()
    """The seeds that variables and projected outputs get in place of their own. None leaves a variable unseeded."""
    float64: bool = False
    """Whether to compute in float64 what the model computes in float32."""
    scope: Scope | None = None
    """None stands for the whole step."""
    inspection: Inspection | None = None
    draft: str | None = None
    """A text that is read in the place of the config's own."""
    tensors: str = ""
    """The folder for the old side's tensors in an inspection."""

    @classmethod
    def decode(cls, given: dict[str, Any]) -> Job:
        seeds = tuple((key, seed and Seed(*seed)) for key, seed in given["seeds"])
        records = {"inspection": Inspection, "scope": Scope, "given": GivenFiles}
        return cls(
            **{**given, "seeds": seeds, **{key: given[key] and kind(**given[key]) for key, kind in records.items()}}
        )

    def needs(self, kind: str) -> bool:
        return not self.scope or self.scope.needs(kind)


@dataclass(frozen=True)
class Limits:
    jobs: int
    """How many cases may run at a time."""
    timeout: float
    memory: float
    """Seconds and GiB for one case."""


class PackageCopy(NamedTuple):
    """The copy of one of a revision's packages."""

    name: str
    root: str
    """It stands for the top of a checkout, of which it holds only what the package needs."""
    folder: str
    """The folder to import the package from: the root, or one in it."""
    absent: Sequence[str] = ()
    """The paths in the root of the submodules that are empty."""
    originals: Sequence[str] = ()
    """The user's own folders of this package, whose code must not run."""
    is_tested: bool = True
    """Whether its revisions are compared. Otherwise it is held fixed."""
    is_partial: bool = False
    """Whether the root is the package itself, and so may lack any of its files. `folder` then lies above the root."""


@dataclass(frozen=True)
class ImportRequest:
    packages: list[PackageCopy]
    overlay: list[str]
    """The folders of the distributions that take the place of the interpreter's own."""
    prelude: str
    scratch: str
    quiet: bool
    timeout: float

    @classmethod
    def decode(cls, line: bytes) -> ImportRequest:
        request = json.loads(line)
        return cls(**{**request, "packages": [PackageCopy(*item) for item in request["packages"]]})


@dataclass(frozen=True)
class BuildRequest:
    jobs: list[Job]
    limits: Limits

    @classmethod
    def decode(cls, line: bytes) -> BuildRequest:
        request = json.loads(line)
        return cls(list(map(Job.decode, request["jobs"])), Limits(**request["limits"]))


class Signature(NamedTuple):
    """The dims that a layer consumes and those that it produces, as `verify_out_shape` takes them."""

    consumed: list[str]
    produced: list[str]

    @classmethod
    def between(cls, inputs: Iterable[list[tuple[Hashable, str]]], output: list[tuple[Hashable, str]]) -> Signature:
        """Compare tensors that are given as a key and a name for each dim. A dim that occurs twice counts twice."""

        def numbered(dims: list[tuple[Hashable, str]]) -> dict[Hashable, str]:
            counts: Counter[Hashable] = Counter()
            names: dict[Hashable, str] = {}
            for key, name in dims:
                names[key, counts[key]] = name
                counts[key] += 1
            return names

        given: dict[Hashable, str] = {}
        for dims in inputs:
            given.update({key: name for key, name in numbered(dims).items() if key not in given})
        made = numbered(output)
        return cls([given[key] for key in given if key not in made], [made[key] for key in made if key not in given])


@dataclass(frozen=True)
class Export:
    """A config's parts as Python literals, as `literals.LiteralWriter` makes them."""

    network: str
    data: str
    definitions: list[str]
    settings: str = "{}"


class VariantValues(NamedTuple):
    """The output of a layer on one arrangement of its inputs. The host compares these, as it has the tolerance."""

    inputs: str
    dtype: str
    values: Values


@dataclass(frozen=True)
class Trial:
    """The result of trying one law on one layer."""

    outcome: Literal["holds", "violated", "not_tried"]
    message: str = ""
    results: tuple[str, ...] = ()
    """For a violation, the two results that should agree."""
    remedy: str | None = None
    handling: dict[str, str] = field(default_factory=dict)
    """For `out_type`: whether the layer `applies`, `checks` or `ignores` each option."""
    variants: tuple[VariantValues, ...] = ()
    layer: str = ""
    layer_class: str = ""
    law: str = ""


@dataclass(frozen=True)
class Build:
    """A result: the case built, or the config failed."""

    snapshot: Snapshot
    signatures: dict[str, Signature] = field(default_factory=dict)
    trials: tuple[Trial, ...] = ()
    export: Export | None = None
    inventory: Inventory | None = None
    behavior_versions: tuple[int, int] | None = None
    """The config's version, and the newest that the revision knows."""
    line: int | None = None
    hint: str | None = None
    traceback: str | None = None
    """For a failure: the config's line, the next step for the user, and the traceback."""
    loader: str | None = None
    """The loader that the config turned out to belong to."""
    stand_ins: tuple[str, ...] = ()
    not_exercised: tuple[str, ...] = ()
    """What the run leaves out, each as a phrase such as "the optimizer (the config has none)"."""
    misfit: str | None = None
    """Why the user's checkpoint or inputs do not fit. No layer has values then."""
    format_1_faults: tuple[str, ...] = ()
    """In format 1, what that way of running gets wrong for this case."""
    seconds: float = 0.0
    inputs: dict[str, str] = field(default_factory=dict)
    """The state of everything outside the revision that the build read. See `inputs`."""
    looked_for: tuple[tuple[str, str], ...] = ()
    """What the build asked for and a whole checkout may have, each as a package under test and a path in its root."""
    importers: tuple[str, ...] = ()
    """The files outside a partial copy that import from it."""
    borrowed: tuple[str, ...] = ()
    """The files of the modules that a package under test imports, and that are neither installed nor in its root."""
    unused_packages: tuple[str, ...] = ()
    """The packages under test that the case never imported."""
    unused_package: str | None = None
    """Their names, if these are all of them."""
    coverage: dict[str, str] = field(default_factory=dict)
    """For each imported file of those packages, a hexadecimal number with a bit for each line of a function that ran.

    It is empty where that is not known.
    """
    footprint: Footprint | None = None
    """What else it has used of them. None means that this is not known, so that any edit can matter."""
    findings: Findings | None = None
    """The result of an inspection, whose snapshot is empty."""


def subject_of(omission: str) -> str:
    """Return a phrase of `Build.not_exercised` without its details, which follow in brackets or after a colon."""
    return re.split(r" \(|: ", omission)[0]


@dataclass(frozen=True)
class Untestable:
    """The revision cannot be imported."""

    reason: str
    looked_for: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Unfinished:
    """shapeguard or the machine failed. This is never cached, recorded or blamed on a commit."""

    reason: str
    looked_for: tuple[tuple[str, str], ...] = ()
    is_killed: bool = False
    """Whether the system has killed the build, as Linux does with the largest process when memory runs out."""


Outcome = Union[Build, Untestable, Unfinished]


@dataclass(frozen=True)
class Reply:
    job: int | None = None
    """The job's index in the request. None stands for every job that has no reply yet."""
    build: Build | None = None
    untestable: Untestable | None = None
    unfinished: Unfinished | None = None
    other_loader: str | None = None
    """The loader that the config belongs to, if the job named the wrong one."""
    done: bool = False
