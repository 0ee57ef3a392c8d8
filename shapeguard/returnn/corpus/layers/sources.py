"""Layers that make a tensor from nothing, or from another's shape alone."""

from shapeguard.returnn.corpus.given import FOUR, LENGTHS, THREE
from shapeguard.returnn.corpus.sample import ALONE, FEW, SEQUENCE, sample

SAMPLES = [
    sample("copy.step_index", "loop", ":i"),
    sample("constant", ALONE, None, value=1.0),
    sample("constant.batch", "plain", None, value=1, with_batch_dim=True),
    sample("constant.shape", "plain versioned", None, value=True, shape=[THREE, FOUR]),
    sample("global_train_step", ALONE, None),
    sample("rand_int", ALONE, None, shape=(THREE,), maxval=5),
    sample("random", ALONE, None, shape=(THREE, FOUR), distribution="normal"),
    sample("random_state_init", ALONE, None, seed=1),
    sample("range", ALONE, None, limit=5),
    sample("range.sparse", "plain", None, limit=5, sparse=True),
    sample("range_from_length", SEQUENCE, "lengths", given=LENGTHS, but="beam"),
    sample("range_in_axis", SEQUENCE + " sparse", axis="T"),
    sample("range_in_axis.feature", FEW + " loop", axis="F"),
    sample("range_in_axis.sparse", FEW, axis="F", sparse=True),
    sample("source", "plain versioned time_major feature_major sparse two_dynamic", None, data_key="data"),
    sample("train_flag", ALONE, None),
]
