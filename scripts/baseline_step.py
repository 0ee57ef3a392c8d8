"""One step of a bisection by hand: import TensorFlow and the RETURNN in this folder, and build one config.

    python scripts/baseline_step.py CONFIG REFERENCE

It writes REFERENCE if there is none. Otherwise it exits as `git bisect run` expects. The benchmark calls it.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from shapeguard.probe.protocol.messages import ImportRequest, Job, PackageCopy
from shapeguard.revisions.environment import probe_variables


def main() -> int:
    config, reference = (Path(argument).resolve() for argument in sys.argv[1:])
    os.environ.update(probe_variables())
    from shapeguard.probe.frameworks import tensorflow
    from shapeguard.probe.loaders import netdict
    from shapeguard.probe.server import case
    from shapeguard.probe.server.revision import ImportedRevision
    from shapeguard.probe.tracking.inputs import Watcher

    tensorflow.import_framework()
    folder = os.getcwd()
    with tempfile.TemporaryDirectory() as scratch:
        request = ImportRequest([PackageCopy("returnn", folder, folder)], scratch, quiet=False, timeout=600)
        revision = ImportedRevision(request, netdict.Loader, Watcher(scratch))
        if revision.failure:
            return 125
        job = Job(str(config), str(config.parent), "netdict", "train")
        snapshot = case.build(job, netdict.Loader, revision, scratch, scratch).snapshot
    if snapshot.failure:
        return 125
    shapes = json.dumps([layer.shape for layer in snapshot.layers])
    if not reference.exists():
        reference.write_text(shapes)
    return int(reference.read_text() != shapes)


if __name__ == "__main__":
    sys.exit(main())
