"""Dim tags and small networks that several samples are given as their input."""

from shapeguard.returnn.configtext import code
from shapeguard.returnn.corpus.sample import layer, linear

OLD_TIME, NEW_TIME, TWO, THREE, FOUR, EIGHT = map(code, ("OLD_TIME", "NEW_TIME", "TWO", "THREE", "FOUR", "EIGHT"))

PROJECTED = {"y": linear(8)}
LABELS = {"y": linear(8, "data:classes")}
POOLED = {"y": layer("reduce", mode="max", axes="T")}
BEST = {"best": layer("reduce", mode="argmax", axes="F")}
LENGTHS = {"lengths": layer("length")}
MASK = {"peak": layer("reduce", mode="max", axes="F"), "mask": layer("compare", "peak", kind="greater", value=0.0)}
IMAGE = {"image": layer("split_dims", axis="F", dims=(4, 2))}
TIMED = {"timed": layer("reinterpret_data", set_dim_tags={"T": OLD_TIME})}
