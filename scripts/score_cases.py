"""Score shapeguard on stretches of real history whose answer is known.

    python scripts/score_cases.py CLONE CASES_JSON [--builtin] [--values]

CLONE is a clone of RETURNN. CASES_JSON lists objects with `config` (a file beside it), `mode`, `good`,
`bad`, `culprit`, `kind` and `layer`. A `kind` of null marks a refactor, which must give no change,
not in its values either.
With --builtin, the built-in corpus takes the place of each config, and has only to notice the culprit.
With --values, every case is run with that flag, and `kind` and `layer` are only printed.
Cases with a `package` are from another repository, and are left out.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Object = dict[str, Any]


def shapeguard(clone: Path, *args: str) -> tuple[int, Object]:
    command = [sys.executable, "-m", "shapeguard", *args, "--repo", str(clone), "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return done.returncode, json.loads(done.stdout)


def causes(changes: list[Object]) -> str:
    found = sorted({f"{change['layer']}:{change['kind']}" for change in changes if not change["caused_by"]})
    return " ".join(found[:6]) + " ..." * (len(found) > 6)


def score(clone: Path, case: Object, subject: list[str], values: bool) -> tuple[bool, str]:
    """Run the case on `subject`, or without one on the built-in corpus."""
    needs_values = ("values", "lengths", None, "order") if subject else ("values", "lengths")
    if values or case["kind"] in needs_values:
        subject = [*subject, "--values"]
    builtin = not subject or subject == ["--values"]
    if case["kind"] is None:
        code, result = shapeguard(clone, "diff", "--base", case["good"], "--rev", case["bad"], *subject)
        return code == 0, f"{len(result['changes'])} changes and notices {causes(result['changes'])}"
    strict = ["--strict"] if case["kind"] == "order" else []
    culprit = case["culprit"]
    code, result = shapeguard(clone, "diff", "--base", culprit + "~1", "--rev", culprit, *strict, *subject)
    counted = [change for change in result["changes"] if strict or change["level"] == "change"]
    if builtin:
        return code == 1, causes(counted)
    shown = values or any(
        change["kind"] == case["kind"] and case["layer"] in (None, change["layer"]) and not change["caused_by"]
        for change in counted
    )
    shown &= case["kind"] != "order" or all(change["kind"] == "order" for change in counted)
    code, result = shapeguard(clone, "bisect", case["good"], case["bad"], *strict, *subject)
    named = [item["commit"] for item in result["culprits"]]
    # A commit that only lets a loss or a layer run at all may be named beside the culprit.
    others = [item for item in result["culprits"] if item["commit"] != culprit]
    only_repair = all(
        change["after"] == "runs" for item in others for change in item["changes"] if not change["caused_by"]
    )
    is_named = culprit in named and only_repair
    return shown and code == 0 and is_named, f"{causes(counted)} in {[(sha or '?')[:9] for sha in named]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=Path)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--builtin", action="store_true")
    parser.add_argument("--values", action="store_true")
    args = parser.parse_args()
    results = []
    for case in json.loads(args.cases.read_text(encoding="utf-8-sig")):
        if "package" in case:
            continue
        subject = [] if args.builtin else [str(args.cases.parent / case["config"]), "--mode", case["mode"]]
        right, detail = score(args.clone, case, subject, args.values)
        results.append(right)
        print(f"{'right' if right else 'WRONG':<10} {case['config']}: {detail}", flush=True)
    print(f"{sum(results)} of {len(results)} right")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
