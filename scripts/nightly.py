"""The nightly job: guard the head of RETURNN against the goldens, and write a report.

    python scripts/nightly.py [--upstream URL | --repo DIR] [--rev REV] [--report DIR] [ARGUMENT...]

Without --repo, a clone of --upstream is kept up to date in shapeguard's cache. Further arguments go to
`shapeguard diff`, whose exit code is the script's. On GitHub Actions it also writes annotations and the step summary.
"""

import argparse
import hashlib
import os
import subprocess
import sys
from pathlib import Path

from shapeguard.core.errors import Exit, ShapeguardError
from shapeguard.report import folder, render_failure
from shapeguard.system.files import cache_folder

UPSTREAM = "https://github.com/rwth-i6/returnn"


def updated_clone(upstream: str) -> Path:
    clone = cache_folder() / "clones" / hashlib.sha256(os.fsencode(upstream)).hexdigest()[:16]
    if (clone / "HEAD").exists():
        refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        command = ["--git-dir", str(clone), "fetch", "--quiet", "--prune", "origin", *refs]
    else:
        command = ["clone", "--quiet", "--bare", "--", upstream, str(clone)]
    environ = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    done = subprocess.run(["git", *command], capture_output=True, text=True, errors="replace", env=environ)
    if done.returncode:
        raise ShapeguardError(f"git could not fetch RETURNN: {' '.join(done.stderr.split())}")
    return clone


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--upstream", default=UPSTREAM)
    parser.add_argument("--repo")
    parser.add_argument("--rev", default="HEAD")
    parser.add_argument("--report", type=Path, default=Path("shapeguard-report"))
    args, further = parser.parse_known_args()
    form = "github" if os.environ.get("GITHUB_ACTIONS") else "text"
    try:
        folder.write_failure(args.report, "shapeguard did not start. The job's log says why.", Exit.UNFINISHED)
    except ShapeguardError as error:
        parser.error(str(error))
    try:
        repo = args.repo or updated_clone(args.upstream)
        flags = [f"--repo={repo}", f"--rev={args.rev}", "--bisect", f"--report={args.report}", f"--format={form}"]
        code = subprocess.run([sys.executable, "-m", "shapeguard", "diff", *flags, *further]).returncode
    except (ShapeguardError, OSError) as error:
        folder.write_failure(args.report, str(error), Exit.UNFINISHED)
        print(render_failure(form, str(error), Exit.UNFINISHED) if form == "github" else f"shapeguard: error: {error}")
        code = Exit.UNFINISHED
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "ab") as file:
            file.write((args.report / "summary.md").read_bytes())
    return code if code in (Exit.OK, Exit.FOUND, Exit.USAGE) else Exit.UNFINISHED


if __name__ == "__main__":
    sys.exit(main())
