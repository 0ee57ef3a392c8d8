"""List the commits of RETURNN that have changed what a layer class means, as a page and as JSON.

    python scripts/atlas.py CLONE [--first REV] [--last REV] [--out DIR] [--work DIR] [--sample N] [--scheduler ADDRESS]

It scans the built-in corpus without values. docs/atlas.md has the method. A run that is stopped goes on from what it
has kept in --work, and so does one with a later --last. With --scheduler, the workers have to see that folder.
"""

import argparse
import contextlib
import functools
import os
import pickle
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import atlas_entries
from atlas_search import Search, State

from shapeguard.commands.session import Session
from shapeguard.core.errors import ShapeguardError, UsageError
from shapeguard.report.formats import html
from shapeguard.revisions.repository import Repository
from shapeguard.settings.options import Options
from shapeguard.system.files import check_writable, publish

T = TypeVar("T")

_FIRST_DAY = "2020-08-05"
_WINDOW = 120
"""So many commits are scanned before the state is saved."""
_TIMEOUT = 20
"""A case takes well under a second, but at some commits one runs for ever."""


def commits_of(repository: Repository, first: str | None, last: str) -> list[str]:
    """Return `first`, and the commits after it that edit the package."""
    start, end = repository.find(first) if first else repository.last_commit_of(_FIRST_DAY), repository.find(last)
    if not (start and end) or repository.git.maybe("merge-base", "--is-ancestor", start, end) is None:
        raise UsageError(
            f"{repository.top} has no history from {first or _FIRST_DAY} to {last}. Check --first and --last."
        )
    return [
        start,
        *repository.git("rev-list", "--reverse", "--first-parent", f"{start}..{end}", "--", "returnn").split(),
    ]


def resumed(file: Path, wanted: State) -> State:
    if not file.exists():
        return wanted
    state: State = pickle.loads(file.read_bytes())
    if (state.configs, state.sample, state.commits) != (
        wanted.configs,
        wanted.sample,
        wanted.commits[: len(state.commits)],
    ):
        raise UsageError(f"{file} is from a scan of other commits or with other options. Remove it, or give --work.")
    state.commits = wanted.commits
    return state


def with_search(args: argparse.Namespace, saved: bytes, work: Callable[[Search], T]) -> tuple[State, T]:
    """Work on a copy of the state in a session of its own, which keeps the memory and the disk within bounds."""
    options = Options(repo=args.clone, scheduler=args.scheduler, values=False, reuse=True, timeout=_TIMEOUT)
    with contextlib.closing(Session(options)) as session:

        def attempt() -> tuple[State, T]:
            state = pickle.loads(saved)
            return state, work(Search(session, state))

        result = session.run(attempt)
    for part in ("builds", "trees"):
        shutil.rmtree(session.cache / part, ignore_errors=True)
    return result


def run(args: argparse.Namespace) -> None:
    repository, file = Repository(args.clone), args.work / "state.pickle"
    check_writable("--out", args.out / "atlas.json")
    check_writable("--work", file)
    os.environ["SHAPEGUARD_CACHE"] = str(args.work / "cache")
    state = resumed(file, State(commits_of(repository, args.first, args.last), args.configs, args.sample))
    while state.done < len(state.commits):
        started, end = time.monotonic(), min(state.done + _WINDOW, len(state.commits))
        state, _ = with_search(args, pickle.dumps(state), functools.partial(Search.scan, end=end))
        state.seconds += time.monotonic() - started
        publish(file, pickle.dumps(state))
        day = repository.date_and_subject(state.commits[state.done - 1])[0]
        reached = f"{state.done} of {len(state.commits)} commits, up to {day}"
        print(f"{reached}: {state.builds} builds in {state.seconds:.0f} s", flush=True)
    _, atlas = with_search(args, pickle.dumps(state), atlas_entries.atlas)
    shutil.rmtree(args.work / "cache/bytecode", ignore_errors=True)
    publish(args.out / "atlas.json", atlas_entries.as_json(atlas).encode())
    page = html.page(Path(__file__).with_name("atlas.html"), "What changed in RETURNN's layers", "", atlas=atlas)
    publish(args.out / "atlas.html", page.encode())
    print(f"{len(atlas['entries'])} commits are in {args.out / 'atlas.html'}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=lambda text: Path(text).absolute())
    parser.add_argument("--first", help=f"Default: the last commit of {_FIRST_DAY}, when RETURNN became a package.")
    parser.add_argument("--last", default="HEAD")
    parser.add_argument("--configs", nargs="+", default=["builtin:"], help="Parts of the built-in corpus.")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent.parent / "docs")
    parser.add_argument("--work", type=lambda text: Path(text).absolute(), default="atlas-work")
    parser.add_argument("--sample", type=int, default=2, help="The cases to build for an edit to shared code.")
    parser.add_argument("--scheduler")
    try:
        run(parser.parse_args())
    except ShapeguardError as error:
        print(f"atlas: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("atlas: stopped. The same command goes on from here.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
