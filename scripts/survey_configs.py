"""Measure how many of a repository's TensorFlow configs build as they are.

    python scripts/survey_configs.py CLONE CONFIGS REV... [--sample N] [--seed N]

CLONE is a clone of RETURNN, and CONFIGS a git repository of configs. A TensorFlow config is a `.config` file that sets
`use_tensorflow` or names TensorFlow as its backend. Each is tried in train mode at each REV in turn, and last at
RETURNN's commit of the day on which the config was last changed. The configs are run: use a sandbox.
"""

import argparse
import json
import random
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

TENSORFLOW = re.compile(r"""^\s*["']?(use_tensorflow\W+(True|true|1)|backend\W+tensorflow)""", re.MULTILINE)
FIRST_DAY = "2020-08-17"


def failures(clone: Path, folder: Path, configs: list[str], rev: str) -> dict[str, str]:
    command = [sys.executable, "-m", "shapeguard", "diff", "--base", rev, "--rev", rev, "--repo", str(clone.absolute())]
    command += ["--mode", "train", "--format", "json", *configs]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    if not done.stdout:
        return dict.fromkeys(configs, "the revision cannot be tested")
    return {case["config"]: case["error"] for case in json.loads(done.stdout)["cases"] if case["error"]}


def day_of(folder: Path, config: str) -> str:
    day = subprocess.check_output(["git", "log", "-1", "--format=%cs", "--", config], cwd=folder, text=True)
    return max(day.strip(), FIRST_DAY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("configs", type=Path)
    parser.add_argument("revs", nargs="+")
    parser.add_argument("--sample", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    files = sorted(args.configs.rglob("*.config"))
    found = [
        str(path.relative_to(args.configs))
        for path in files
        if path.is_file() and TENSORFLOW.search(path.read_text(errors="replace"))
    ]
    left = sorted(random.Random(args.seed).sample(found, min(args.sample, len(found))))
    total = len(left)
    errors: dict[str, list[str]] = defaultdict(list)
    for rev in [*args.revs, None]:
        batches: dict[str, list[str]] = defaultdict(list)
        for config in left:
            batches[rev or day_of(args.configs, config)].append(config)
        left = []
        for name, batch in batches.items():
            for config, error in failures(args.clone, args.configs, batch, name).items():
                errors[config].append(f"{name}: {error}")
                left.append(config)
        print(f"{total - len(left)} of {total} build, after {rev or 'their own day'}", flush=True)
    for config in sorted(left):
        print(config, *errors[config], sep="\n    ")
    print(f"{total - len(left)} of {total} build, in a sample of {len(found)} TensorFlow configs")


if __name__ == "__main__":
    main()
