"""Builds a config as the probe does, but with RETURNN's native ops really compiled: TREE CONFIG SCRATCH."""

import json
import os
import sys

import msgspec

from shapeguard.probe import case, eras, standins
from shapeguard.probe.standins import native_ops
from shapeguard.runner.environment import probe_variables
from shapeguard.snapshot import Snapshot

tree, config, scratch = sys.argv[1:]
os.makedirs(scratch)
os.environ.update(probe_variables(), TF_USE_LEGACY_KERAS="1", TMPDIR=scratch)
sys.dont_write_bytecode = True
sys.path.insert(0, tree)
standins.tree = tree
eras.import_returnn()
native_ops.install = lambda: None
# Compiling the gradient's op as well would double the time.
sys.modules["returnn.tf.native_op"].OpDescription.is_grad_defined = False
job = {"config": config, "workdir": os.path.dirname(config), "mode": "train", "overrides": [], "import_paths": []}
job.update(epoch=None, if_network=False, if_searches=False, export=False)
result = case.build(job, tree, scratch, scratch)
assert "traceback" not in result, result["traceback"]
layers = msgspec.to_builtins(msgspec.convert(result["snapshot"], Snapshot).layers)
with open(os.path.join(scratch, "built.json"), "w") as file:
    json.dump({"layers": layers, "stand_ins": result["stand_ins"]}, file)
