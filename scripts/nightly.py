"""The nightly job: guard the head of RETURNN against the goldens, and write a report.

    python scripts/nightly.py [--upstream URL | --repo DIR...] [--rev REV] [--base REV] [--report DIR] [ARGUMENT...]

Without --repo, a clone of --upstream is kept up to date in shapeguard's cache. With neither, that is RETURNN, unless
the arguments or the settings name another package, whose newest release is then guarded, or REV is an environment.
Further arguments go to `shapeguard diff`, whose exit code is the script's.

On GitHub Actions it also writes annotations and the step summary,
and a pull request to a single --repo is compared with the commit that it is merged into, unless there are goldens.
"""

import argparse
import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from shapeguard.core.errors import Exit, ShapeguardError, UsageError
from shapeguard.core.revision import UPSTREAM
from shapeguard.golden.folder import Goldens
from shapeguard.report import folder, render_failure
from shapeguard.revisions.git import Git, GitError
from shapeguard.revisions.repository import Repository
from shapeguard.settings.project import Project
from shapeguard.system.files import cache_folder
from shapeguard.system.streams import ignore_closed_pipes


def updated_clone(upstream: str) -> Path:
    clone = cache_folder() / "clones" / hashlib.sha256(os.fsencode(upstream)).hexdigest()[:16]
    git = Git(Path.cwd()).with_variables(GIT_TERMINAL_PROMPT="0")
    try:
        if not (clone / "HEAD").exists():
            git("clone", "--quiet", "--bare", "--", upstream, str(clone))
            return clone
        # The clone is ours, so git may pack it as usual.
        git = Git(clone, ("-c", "gc.auto=6700", "-c", "maintenance.auto=true"), git.variables).with_variables(
            GIT_DIR=clone
        )
        git("fetch", "--quiet", "--prune", "origin", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        # A fetch leaves HEAD as it is, also when upstream has another default branch now.
        default = re.match(r"ref: (\S+)", git("ls-remote", "--symref", "origin", "HEAD"))
        if default and default[1] != git("symbolic-ref", "HEAD"):
            git("symbolic-ref", "HEAD", default[1])
    except GitError as error:
        raise ShapeguardError(f"git could not fetch RETURNN: {error.detail}") from None
    return clone


def pull_request_base(repo: Path, rev: str, given: str | None) -> str | None:
    """Return the commit that a pull request is merged into. The event's `base.sha` can lag behind it."""
    event = os.environ.get("GITHUB_EVENT_PATH")
    pull = json.loads(Path(event).read_bytes()).get("pull_request", {}) if event else {}
    base, head = (pull.get(side, {}).get("sha") for side in ("base", "head"))
    repository = Repository(repo)
    commit = repository.find("HEAD" if rev in ("worktree", ".") else rev)
    if commit is None or given not in (None, base):
        return given
    # For pull_request_target, GITHUB_SHA is the base branch.
    merge = os.environ.get("GITHUB_SHA") if os.environ.get("GITHUB_EVENT_NAME") == "pull_request" else None
    if commit == head:
        # The branch may have merged a later state of the base branch than `base.sha`.
        names = base, merge and merge != head and f"{merge}^1", f"refs/remotes/origin/{pull['base'].get('ref')}"
        states = [state for name in names if name and (state := repository.find(name))]
        return repository.git.maybe("merge-base", commit, *states) or base
    # The commit itself names its parents also in a shallow clone.
    header = repository.git("cat-file", "commit", commit).partition("\n\n")[0]
    parents = re.findall(r"^parent (\w+)", header, re.MULTILINE)
    return parents[0] if len(parents) == 2 and (head in (None, parents[1]) or commit == merge) else given


def has_goldens(arguments: list[str]) -> bool:
    project = Project.find(Path.cwd())
    is_named = any(word.partition("=")[0] == "--golden" for word in arguments)
    return is_named or Goldens(project.path(project.settings.golden or "golden")).exists


def is_about_releases(package: str | None, rev: str) -> bool:
    with contextlib.suppress(UsageError):
        package = package or Project.find(Path.cwd()).settings.package
    return package not in (None, "returnn") or rev.startswith(("env:", "req:"))


def main() -> int:
    ignore_closed_pipes()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--upstream")
    parser.add_argument("--repo", action="append", default=[])
    parser.add_argument("--package")
    parser.add_argument("--rev")
    parser.add_argument("--base")
    parser.add_argument("--report", type=Path, default=Path("shapeguard-report"))
    args, further = parser.parse_known_args()
    form = "github" if os.environ.get("GITHUB_ACTIONS") else "text"
    try:
        folder.write_failure(args.report, "shapeguard did not start. The job's log says why.", Exit.UNFINISHED)
    except ShapeguardError as error:
        parser.error(str(error))
    try:
        needs_no_clone = not (args.repo or args.upstream) and is_about_releases(args.package, args.rev or "")
        flags = (
            []
            if needs_no_clone
            else [f"--repo={repo}" for repo in args.repo or [updated_clone(args.upstream or UPSTREAM)]]
        )
        flags += [f"--package={args.package}"] if args.package else []
        rev = args.rev or ("pypi:latest" if needs_no_clone else "HEAD")
        flags += [f"--rev={rev}", "--bisect", f"--report={args.report}", f"--format={form}"]
        base, is_pull_request = args.base, os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request")
        # `diff` reports a repository or settings that cannot be read.
        with contextlib.suppress(UsageError):
            if len(args.repo) == 1 and is_pull_request and (base or not has_goldens(further)):
                base = pull_request_base(Path(args.repo[0]), rev, base)
        flags += [f"--base={base}"] if base else []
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
