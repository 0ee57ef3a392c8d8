"""One step of a bisection by hand: import TensorFlow and the RETURNN in this folder, and build one config.

    python scripts/baseline_step.py CONFIG REFERENCE

It writes REFERENCE if there is none. Otherwise it exits as `git bisect run` expects. The benchmark calls it.
"""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

from shapeguard.probe.protocol.messages import Job
from shapeguard.revisions.environment import probe_variables


def main() -> int:
    config, reference = (Path(argument).resolve() for argument in sys.argv[1:])
    os.environ.update(probe_variables())
    from shapeguard.probe.failure import ConfigFailure
    from shapeguard.probe.frameworks import tensorflow
    from shapeguard.probe.loaders import netdict

    tensorflow.import_framework()
    folder = os.getcwd()
    sys.path.insert(0, folder)
    netdict.Loader.import_revision({"returnn": folder})
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        try:
            snapshot = netdict.Loader(Job(str(config), scratch, "netdict", "train"), scratch).build().snapshot
        except ConfigFailure:
            return 125
    shapes = json.dumps([layer.shape for layer in snapshot.layers])
    if not reference.exists():
        reference.write_text(shapes)
    return int(reference.read_text() != shapes)


if __name__ == "__main__":
    sys.exit(main())
