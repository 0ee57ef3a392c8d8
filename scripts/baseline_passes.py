"""The bare steps of a frontend config: import PyTorch and the RETURNN in this folder, make the model, and run it.

    python scripts/baseline_passes.py CONFIG PASSES

If there is no file PASSES, it is written: the passes that `--values` runs. Otherwise these are run in RETURNN's engine,
with nothing observed, seeded or measured. The benchmark calls it.
"""

import os
import pickle
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from shapeguard.probe.protocol.messages import Build, Job
from shapeguard.probe.protocol.snapshot import Snapshot
from shapeguard.revisions.environment import probe_variables


def main() -> None:
    config, listed = (Path(argument).resolve() for argument in sys.argv[1:])
    os.environ.update(probe_variables())
    from shapeguard.probe.frameworks import torch
    from shapeguard.probe.frameworks.modules import observer, passes
    from shapeguard.probe.loaders import frontend
    from shapeguard.probe.loaders.returnn import compiler

    # The extension is as fast as RETURNN makes it.
    compiler.EXTENSION_FLAGS.clear()
    torch.import_framework()
    sys.path.insert(0, os.getcwd())
    frontend.Loader.import_revision({"returnn": os.getcwd()})
    found, record = [], passes.Passes.record

    def noted(self: Any, item: Any, **options: Any) -> Any:
        found.append(item)
        return record(self, item, **options)

    def bare(step: Any, *unused: Any) -> Build:
        started = time.perf_counter()
        step.make_model()
        for item in pickle.loads(listed.read_bytes()):
            step.run(item.batch, not item.in_eval, item.backward, passes.unobserved)
        step.make_optimizer()
        print(f"the model and its steps take {time.perf_counter() - started:.1f} s")
        return Build(Snapshot())

    if listed.exists():
        vars(observer)["observe"] = bare
    else:
        passes.Passes.record = noted  # type: ignore[method-assign]
    with tempfile.TemporaryDirectory() as scratch:
        frontend.Loader(Job(str(config), scratch, "frontend", "train", values=True), str(listed.parent / "ops")).build()
    if found:
        listed.write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main()
