"""Harmless refactors and real edits, applied to generated models."""

from generated_models import EDITS, faults, generate, write_library

from shapeguard.api import Guard, Options

SEEDS = range(12)


def test_the_verdict_the_impact_and_the_causes_are_those_of_the_edits(library):
    assert {name for seed in SEEDS for name in generate(seed).edits.values()} == EDITS.keys()
    write_library(library, SEEDS)
    with Guard(Options(**library.options(modes=["train"], values=True))) as guard:
        result = guard.diff([f"m{seed}.config" for seed in SEEDS], base="HEAD~", rev="HEAD")
    found = {seed: list(faults(seed, item)) for seed, item in zip(SEEDS, result.comparisons, strict=True)}
    assert {seed: listed for seed, listed in found.items() if listed} == {}
