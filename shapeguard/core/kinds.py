"""The kinds of change, in the order in which those of one layer are listed. docs/changes.md describes each."""

from typing import Literal, NamedTuple, get_args

Kind = Literal[
    "build",
    "layer",
    "feature_axis",
    "time_axis",
    "dims",
    "dim_identity",
    "order",
    "sparse",
    "dtype",
    "beam",
    "batch",
    "params",
    "lengths",
    "values",
    "random",
    "state",
    "loss",
    "gradient",
    "update",
    "init",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
RUN_KINDS = KINDS[KINDS.index("lengths") :]
"""Those that only `--values` can show."""
STEP_KINDS = KINDS[KINDS.index("random") :]
"""Those of them that are not in the forward pass."""


class Tolerance(NamedTuple):
    """Values agree while the root mean square of their differences is at most `atol`, plus `rtol` times their own."""

    rtol: float = 1e-4
    atol: float = 1e-6
