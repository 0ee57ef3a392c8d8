"""Reads the settings that decide a config's updates, and that two updates on seeded gradients cannot show."""

from __future__ import annotations

from typing import Any

from ...numerics import fingerprint

# These act only on gradients that are not finite or far too large, or on gradients of gradients.
_NUMBERS = "grad_norm_to_clip_to_zero", "maximize_grad_norm", "num_allowed_consec_invalid_gradient_steps"
_SWITCH = "gradient_nan_inf_filter"


def settings(config: Any, batches_for_one_update: int) -> dict[str, float | None]:
    numbers = {_SWITCH: config.bool(_SWITCH, False), **{key: config.float(key, 0) or 0 for key in _NUMBERS}}
    given = config.opt_typed_value("learning_rates") or ()
    rates = dict(given) if isinstance(given, dict) else dict(enumerate(given, 1)) if isinstance(given, list) else {}
    numbers["learning_rates, summed"] = sum(rates.values())
    numbers["learning_rates, summed by epoch"] = sum(epoch * rate for epoch, rate in rates.items())
    return fingerprint.single_numbers({"batches for one update": batches_for_one_update, **numbers})
