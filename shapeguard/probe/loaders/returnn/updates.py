"""Reads the settings that decide a config's updates, and that two updates on seeded gradients cannot show."""

from __future__ import annotations

from typing import Any, Callable

from ...numerics import fingerprint

# These act only on gradients that are not finite or far too large, or on gradients of gradients.
_NUMBERS = "grad_norm_to_clip_to_zero", "maximize_grad_norm", "num_allowed_consec_invalid_gradient_steps"
_SWITCH = "gradient_nan_inf_filter"
_STEPS = 10, 1_000, 10_000, 100_000


def settings(config: Any, batches_for_one_update: int, rate_at: Callable[[int], float]) -> dict[str, float | None]:
    """Return the numbers by name. `rate_at` gives the effective learning rate at a global step."""
    numbers = {_SWITCH: config.bool(_SWITCH, False), **{key: config.float(key, 0) or 0 for key in _NUMBERS}}
    given = config.opt_typed_value("learning_rates") or ()
    rates = dict(given) if isinstance(given, dict) else dict(enumerate(given, 1)) if isinstance(given, list) else {}
    numbers["learning_rates, summed"] = sum(rates.values())
    numbers["learning_rates, summed by epoch"] = sum(epoch * rate for epoch, rate in rates.items())
    if config.has("dynamic_learning_rate"):
        numbers.update({f"learning rate at step {step}": rate_at(step) for step in _STEPS})
    return fingerprint.single_numbers({"batches for one update": batches_for_one_update, **numbers})
