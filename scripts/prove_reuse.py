"""Compare the snapshots that a scan reuses with full builds of every commit, and time both with a cold cache.

    python scripts/prove_reuse.py CLONE LAST COUNT CONFIG...

It takes the COUNT commits up to LAST. Both ways use all cores.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from shapeguard.commands.session import Session
from shapeguard.probe.protocol.messages import Build
from shapeguard.settings.options import Options


def snapshots(clone: Path, commits: list[str], configs: list[str], *, reusing: bool) -> list[object]:
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SHAPEGUARD_CACHE"] = cache
        with contextlib.closing(Session(Options(repo=clone, modes=["train"]))) as session:
            runner, cases = session.runner, session.corpus(configs).cases
            revisions = list(map(session.resolver.resolve, commits))
            if reusing:
                runner.start_search()
                runner.build_line(revisions, cases)
            built = runner.build([(one, cases) for one in revisions], reusing=reusing)
            outcomes = [item for found in built for item in found.values()]
            trees = len({revision.identity for revision in revisions})
            way = "with reuse" if reusing else "in full"
            print(
                f"{way}: {time.perf_counter() - started:.0f} s; built {len(runner.built)} of {trees} trees", flush=True
            )
    return [outcome.snapshot if isinstance(outcome, Build) else type(outcome) for outcome in outcomes]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("last")
    parser.add_argument("count", type=int)
    parser.add_argument("configs", nargs="+")
    args = parser.parse_args()
    listing = ["git", "-C", str(args.clone), "rev-list", "--reverse", f"-{args.count}", args.last, "--"]
    commits = subprocess.check_output(listing, text=True).split()
    reused, built = (snapshots(args.clone, commits, args.configs, reusing=reusing) for reusing in (True, False))
    wrong = sum(one != other for one, other in zip(reused, built, strict=True))
    print(f"{wrong} of {len(built)} snapshots differ; {len(set(built))} distinct ones occur")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
