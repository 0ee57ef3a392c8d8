"""Decides whether two fingerprints, numbers or distributions agree."""

import math

from shapeguard.probe.protocol.snapshot import IN_EVAL, Distribution, Values

PRECISION = {"float16": 2e-3, "bfloat16": 2e-2}
"""The least relative tolerance for the types that round more coarsely than the default."""

# Long or loud sequences make rounding grow. Rare draws can leave a norm nothing but rounding to normalise.
_LOOSENESS = {"long": 10, "positive": 10, "huge": 100, "low draws": 100, "high draws": 100}
# Two samples of one distribution differ by this many standard errors about once in a billion times.
_STANDARD_ERRORS = 6
_EXACT = 1e-3


def looseness(batch: str) -> int:
    """Return the factor on the relative tolerance for a batch."""
    return _LOOSENESS.get(batch.removesuffix(IN_EVAL), 1)


def agree(old: Values, new: Values, limit: float) -> bool:
    """Return whether the root mean square of the elements' differences is at most `limit`."""
    return old.distance(new) <= limit


def numbers_agree(old: float | None, new: float | None, rtol: float, atol: float = 0) -> bool:
    return old == new if old is None or new is None else math.isclose(old, new, rel_tol=rtol, abs_tol=atol)


def distributions_agree(old: Distribution, new: Distribution) -> bool:
    """Compare exactly where both are known exactly or come from the same draws, and else within sampling error."""
    samples = [side for side in (old, new) if side.family == "sample"]
    has_same_draws = len(samples) == 2 and old.count > 2 and math.dist(old.extremes, new.extremes) < _EXACT
    error = 0 if has_same_draws else _STANDARD_ERRORS * math.sqrt(sum(1 / side.count for side in samples))
    limit = max(error, _EXACT)
    if not old.deviation or not new.deviation:
        # A sample of one number tells nothing.
        return bool(samples) or math.isclose(old.mean, new.mean, rel_tol=_EXACT)
    return (
        not any(_exceeds(one, other) for one, other in ((old, new), (new, old)))
        and abs(old.mean - new.mean) <= limit * max(old.deviation, new.deviation)
        and abs(math.log(old.deviation / new.deviation)) <= limit
        and abs(old.spread - new.spread) <= max(error / 3, 2 * _EXACT)
    )


def _exceeds(sample: Distribution, other: Distribution) -> bool:
    """Return whether a sample holds a value that a uniform distribution never gives."""
    distances = (abs(sample.mean + end * sample.deviation - other.mean) for end in sample.extremes)
    return other.family == "uniform" and max(distances, default=0) > 1.01 * math.sqrt(3) * other.deviation
