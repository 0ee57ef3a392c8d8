"""Check reused snapshots against full builds, on real commits and on edits that are made for the purpose.

    python scripts/prove_reuse.py CLONE LAST COUNT CONFIG... [--values] [--shard I/N] [--inject N] [--seed N]

It goes through the COUNT commits up to LAST as a scan does, and again with a build of every case at every commit. It
then makes N random edits to the code that the cases import at LAST, one at a time. An edit that changes a case's
snapshot, or what it runs, has to force its build. The exit code is 1 if anything differs.
"""

import argparse
import ast
import contextlib
import os
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shapeguard.commands.session import Session
from shapeguard.core.case import Case
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build, Outcome
from shapeguard.revisions.git import Git
from shapeguard.settings.options import Options

Edit = tuple[str, int, int, str]
"""Its kind, the lines that it replaces, and their new text."""


def result(outcome: Outcome) -> object:
    """Return all of an outcome that a report can show."""
    if not isinstance(outcome, Build):
        return type(outcome)
    return outcome.snapshot, outcome.signatures, outcome.not_exercised, outcome.stand_ins, outcome.behavior_versions


def on_commits(session: Session, commits: list[str], cases: list[Case]) -> int:
    """Print how the reused snapshots compare with builds, and return how many differ."""
    runner, revisions = session.runner, list(map(session.resolver.resolve, commits))
    trees = list({revision.identity: revision for revision in revisions}.values())
    runner.build_line(revisions, cases)
    scanned = runner.build([(revision, cases) for revision in trees], reusing=True)
    reused = sum(runner.is_reused(revision, case) for revision in trees for case in cases)
    built, wrong = runner.build([(revision, cases) for revision in trees]), 0
    for revision, one, other in zip(trees, scanned, built, strict=True):
        for case in (case for case in cases if result(one[case]) != result(other[case])):
            wrong += 1
            print(f"{case.label} differs at {revision.label}")
    distinct = {repr(item.snapshot) for found in built for item in found.values() if isinstance(item, Build)}
    print(f"{len(commits)} commits, {len(trees)} trees, {len(cases)} cases, {len(distinct)} distinct snapshots")
    print(f"{reused} of {len(trees) * len(cases)} snapshots were reused, and {wrong} differ from a build", flush=True)
    return wrong


def edits_to(source: str) -> Iterator[tuple[int, Edit]]:
    """Yield edits of all kinds to a file, each after a line of the code that it concerns."""
    lines = source.splitlines(keepends=True)

    def replaced(kind: str, node: Any, text: str) -> Edit:
        before, after = lines[node.lineno - 1].encode(), lines[node.end_lineno - 1].encode()
        new = before[: node.col_offset].decode() + text + after[node.end_col_offset :].decode()
        return kind, node.lineno - 1, node.end_lineno, new

    def inserted(kind: str, node: Any, text: str) -> Edit:
        first = min(item.lineno for item in (node, *getattr(node, "decorator_list", ()))) - 1
        return kind, first, first, " " * node.col_offset + text + "\n"

    def other(value: Any) -> str:
        return repr(not value if isinstance(value, bool | None) else value + (1 if isinstance(value, int) else value))

    def is_simple(node: Any) -> bool:
        return isinstance(node, ast.Constant) and isinstance(node.value, int | float | str | None)

    module = ast.parse(source)
    scopes: list[ast.Module | ast.ClassDef] = [
        module,
        *(node for node in module.body if isinstance(node, ast.ClassDef)),
    ]
    for scope in scopes:
        place = "module" if scope is module else "class"
        for item in scope.body:
            if isinstance(item, ast.Assign) and is_simple(value := item.value):
                yield item.lineno, replaced(f"constant of a {place}", value, other(ast.literal_eval(value)))
            if not isinstance(item, ast.FunctionDef):
                continue
            yield item.lineno, inserted(f"new function in a {place}", item, f"def {item.name}_too(self): pass")
            renamed = lines[item.lineno - 1].replace("(", "_(", 1)
            yield item.lineno, ("renamed function", item.lineno - 1, item.lineno, renamed)
            for default in filter(is_simple, item.args.defaults):
                yield item.lineno, replaced("default", default, other(ast.literal_eval(default)))
            for argument in item.args.args[1:]:
                yield item.lineno, replaced("renamed argument", argument, argument.arg + "_")
            for node in ast.walk(item):
                if isinstance(node, ast.If):
                    yield node.lineno, replaced("negated condition", node.test, f"not ({ast.unparse(node.test)})")
                    yield node.lineno, inserted("new raise", node.body[0], "raise RuntimeError")
                elif isinstance(node, ast.Assign | ast.AugAssign):
                    yield node.lineno, replaced("removed statement", node, "pass")
                elif (
                    isinstance(node, ast.Attribute) and scope is not module and getattr(node.value, "id", "") == "self"
                ):
                    yield node.lineno, inserted("override", item, f"{node.attr} = None")
                elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                    yield node.lineno, inserted("hidden name", item.body[-1], f"if False: {node.func.id} = None")


def chosen_edits(folder: Path, builds: list[Build], count: int, seed: int) -> list[tuple[str, Edit]]:
    """Pick as many edits of each kind, half of them at lines that some case runs."""
    kinds: dict[tuple[str, bool], list[tuple[str, Edit]]] = {}
    for file in sorted({file for build in builds for file in build.coverage}):
        ran = [int(build.coverage.get(file) or "0", 16) for build in builds]
        for line, edit in edits_to((folder / file).read_text("utf-8")):
            kinds.setdefault((edit[0], any(lines >> line & 1 for lines in ran)), []).append((file, edit))
    draw, keys = random.Random(seed), sorted(kinds)
    return [draw.choice(kinds[keys[index % len(keys)]]) for index in range(count)]


def on_edits(session: Session, git: Git, start: Revision, cases: list[Case], count: int, seed: int) -> int:
    """Print what becomes of the injected edits, and return how many builds were wrongly spared."""
    runner, counts = session.runner, Counter[str]()
    befores = {case: item for case, item in runner.build([(start, cases)])[0].items() if isinstance(item, Build)}
    folder = session.resolver.folder(start)
    edits, revisions = chosen_edits(folder, list(befores.values()), count, seed), []
    for file, (kind, first, last, text) in edits:
        lines = (folder / file).read_text("utf-8").splitlines(keepends=True)
        blob = git("hash-object", "-w", "--stdin", stdin="".join([*lines[:first], text, *lines[last:]]).encode())
        git("read-tree", start.spec)
        git("update-index", "--cacheinfo", "100644", blob, file)
        revisions.append(session.resolver.resolve(git("commit-tree", "-m", kind, git("write-tree"))))
    built = runner.build([(revision, befores) for revision in revisions])
    for (file, (kind, line, *_)), revision, afters in zip(edits, revisions, built, strict=True):
        edit = runner.reuse and runner.reuse.edit(start, revision)
        assert edit
        counts["edits that matter"] += any(result(befores[case]) != result(afters[case]) for case in befores)
        for case, before in befores.items():
            after, is_built = afters[case], edit.matters_to(before.coverage, before.footprint)
            differs = result(before) != result(after)
            goes_otherwise = differs or not isinstance(after, Build) or after.coverage != edit.moved(before.coverage)
            counts.update(changed=differs, built=is_built, wrong=goes_otherwise and not is_built)
            if goes_otherwise and not is_built:
                print(f"{case.label} is not built for the {kind} at {file}:{line + 1}")
    print(
        f"{count} injected edits, of which {counts['edits that matter']} change a snapshot. Of {count * len(befores)} "
        f"snapshots {counts['changed']} change, {counts['built']} are built, and {counts['wrong']} wrongly are not"
    )
    return counts["wrong"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=lambda text: Path(text).absolute())
    parser.add_argument("last")
    parser.add_argument("count", type=int)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--values", action="store_true")
    parser.add_argument("--shard", type=Options.flags()["shard"].parse)
    parser.add_argument("--inject", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    commits = Git(args.clone)("rev-list", "--reverse", f"-{args.count}", args.last, "--").split()
    with tempfile.TemporaryDirectory() as folder:
        # The injected edits become commits of a clone of our own.
        Git(clone := Path(folder))("clone", "--quiet", "--shared", "--bare", str(args.clone), ".")
        settings = "safe.bareRepository=all", "user.name=shapeguard", "user.email="
        git = Git(clone, tuple(word for setting in settings for word in ("-c", setting)))
        os.environ["SHAPEGUARD_CACHE"] = str(clone / "cache")
        options = Options(repo=clone, values=args.values, shard=args.shard)
        with contextlib.closing(Session(options)) as session:
            cases = session.corpus(args.configs).cases
            wrong = on_commits(session, commits, cases)
            wrong += on_edits(session, git, session.resolver.resolve(commits[-1]), cases, args.inject, args.seed)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
