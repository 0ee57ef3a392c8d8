"""The benchmark's search by hand: install each release into a virtual environment with pip, and run a script.

    python scripts/baseline_search.py MODEL_FILE DISTRIBUTION VERSION...

One environment serves all steps, and takes PyTorch from this interpreter. The script compares only the logits.
"""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

SCRIPT = """
import runpy, sys, torch
file = runpy.run_path(sys.argv[1])
model = file["get_model"]().eval()
torch.manual_seed(0)
for _, parameter in sorted(model.named_parameters()):
    parameter.data.normal_(std=0.2)
print(model(**file["get_inputs"]()).logits.tolist())
"""


def main(model_file: str, distribution: str, *versions: str) -> None:
    venv.create("venv")
    python = "venv/bin/python"
    (site,) = Path("venv/lib").glob("*/site-packages")
    (site / "outer.pth").write_text(sysconfig.get_path("purelib"))

    def logits(version: str) -> bytes:
        subprocess.run([python, "-m", "pip", "install", "--quiet", f"{distribution}=={version}"], check=True)
        return subprocess.check_output([python, "-c", SCRIPT, model_file], env={**os.environ, "USE_TF": "0"})

    good, bad, reference = 0, len(versions) - 1, logits(versions[0])
    assert logits(versions[bad]) != reference
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if logits(versions[middle]) == reference else (good, middle)
    print(versions[bad])


if __name__ == "__main__":
    main(*sys.argv[1:])
