"""One step of a bisection by hand: import TensorFlow and the RETURNN in this folder, and build one config.

    python scripts/baseline_step.py CONFIG REFERENCE

It writes REFERENCE if there is none. Otherwise it exits as `git bisect run` expects. The benchmark calls it.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from shapeguard.core.case import Case, Config
from shapeguard.revisions.environment import probe_variables
from shapeguard.runner.runner import job


def main() -> int:
    config, reference = (Path(argument).resolve() for argument in sys.argv[1:])
    os.environ.update(probe_variables())
    from shapeguard.probe import standins
    from shapeguard.probe.loaders import netdict
    from shapeguard.probe.loaders.returnn import eras
    from shapeguard.probe.server import case

    netdict.import_library()
    standins.tree = os.getcwd()
    sys.path.insert(0, standins.tree)
    eras.import_returnn()
    netdict.import_returnn()
    with tempfile.TemporaryDirectory() as scratch:
        order = {**job(Case(Config(config.name, config), "train"), "snapshot"), "traced": False}
        snapshot = case.build(order, netdict, [standins.tree], scratch, scratch)["snapshot"]
    if "failure" in snapshot:
        return 125
    shapes = json.dumps([[layer["feature_axis"], [size for size, _ in layer["axes"]]] for layer in snapshot["layers"]])
    if not reference.exists():
        reference.write_text(shapes)
    return int(reference.read_text() != shapes)


if __name__ == "__main__":
    sys.exit(main())
