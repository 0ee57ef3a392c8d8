"""Samples of RETURNN's layer classes, by family."""

from shapeguard.returnn.corpus.layers import arithmetic, axes, recurrent, signals, sources, weights

SAMPLES = [item for family in (arithmetic, axes, recurrent, signals, sources, weights) for item in family.SAMPLES]
