"""Time shapeguard against what users do by hand, in turn and with a cold cache.

    python scripts/benchmark.py CLONE [--published CONFIG] [--setup DIR] [--fix LIST] [--other COMMAND] [--runs N]
        [--only NAME...]

CLONE is a clone of RETURNN, and CONFIG one that 2ff056de3 changes. Times are medians. Memory is the peak, over all
processes, of their proportional set sizes. COMMAND starts another release of shapeguard, to time its runs of real
models beside these. DIR is a Sisyphus set-up with tools/returnn, recipe/i6_experiments and the job jobs/ctc,
whose recipes need their dependencies installed or on PYTHONPATH.
LIST has a line for each config to fix: its path from there, and any further flags, such as --base.
"""

import argparse
import contextlib
import itertools
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from shapeguard.returnn import corpus
from shapeguard.returnn.configtext import render
from shapeguard.revisions.git import Git

GOOD_30, GOOD_900, BAD, CULPRIT = "6f7f622", "4b209e4ae", "ea3e91f", "2ff056de3"
NEWEST = "b46ff5f0f"
SPLIT = Path(__file__).parent.parent / "tests/configs/split_feature_axis.config"
STEP = shlex.join([sys.executable, str(Path(__file__).with_name("baseline_step.py").absolute())])
PASSES = shlex.join([sys.executable, str(Path(__file__).with_name("baseline_passes.py").absolute())])
SHAPEGUARD = shlex.join([sys.executable, "-m", "shapeguard"])
CONFORMER = Path(__file__).with_name("conformer_ctc.config")
CTC_RECIPE = "users/zeyer/experiments/exp2024_04_23_baselines/ctc.py"
GEMMA, BASELINE_SEARCH = (Path(__file__).absolute().with_name(name) for name in ("gemma.py", "baseline_search.py"))
GEMMA_RELEASES = "4.38.0 4.38.1 4.38.2 4.39.0 4.39.1 4.39.2 4.39.3 4.40.0 4.40.1 4.40.2".split()  # noqa: SIM905
SAMPLED_CASES = 8

Measure = tuple[float, float]
"""Seconds and megabytes."""


def measure(command: str, folder: Path, expected: str = "") -> Measure:
    # Keep the shell as the parent, so that every measured process is its child.
    command += "; exit $?"
    environ = {**os.environ, "SHAPEGUARD_CACHE": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": ""}
    with (folder / "output").open("w") as output:
        started, peak, pause = time.perf_counter(), 0, 0.25
        process = subprocess.Popen(command, shell=True, cwd=folder, env=environ, stdout=output, stderr=output)
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(pause)
                break
            sampled = time.process_time()
            with contextlib.suppress(psutil.Error):
                peak = max(
                    peak,
                    sum(child.memory_full_info().pss for child in psutil.Process(process.pid).children(recursive=True)),
                )
            # Reading the pages of gigabytes takes a tenth of a second, on the cores that are being measured.
            pause = max(0.25, 30 * (time.process_time() - sampled))
        seconds = time.perf_counter() - started
    said = (folder / "output").read_text()
    if process.wait() or expected not in said:
        sys.exit(f"{command} went wrong:\n{said[-2000:]}")
    return seconds, peak / 1e6


def median(measures: Sequence[Measure]) -> Measure:
    return statistics.median(item[0] for item in measures), statistics.median(item[1] for item in measures)


def compare(name: str, runs: int, by_hand: Callable[[Path], Measure] | None, ours: str, expected: str = "") -> None:
    """Print the medians of our command with a cold and a warm cache, beside those of the same work by hand."""
    hand, cold, warm = [], [], []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            hand += [by_hand(Path(folder))] if by_hand else []
            cold.append(measure(ours, Path(folder), expected))
            warm.append(measure(ours, Path(folder), expected))
    (seconds, megabytes), (again, _) = median(cold), median(warm)
    line = f"{name}: {seconds:.2f} s, {megabytes:.0f} MB; warm {again:.2f} s, a share of {again / seconds:.2f}"
    if hand:
        other, memory = median(hand)
        ratio = f"{other / seconds:.2f} times as fast" if other > seconds else f"{seconds / other:.2f} times as long"
        line += f"; by hand {other:.1f} s, {memory:.0f} MB; {ratio}"
    print(line, flush=True)


def checked_out(clone: Path, folder: Path, revision: str) -> None:
    measure(f"git clone -q --shared -n {shlex.quote(str(clone))} tree && git -C tree checkout -q {revision}", folder)


def bisection(name: str, runs: int, clone: Path, good: str, config: Path) -> None:
    def by_hand(folder: Path) -> Measure:
        checked_out(clone, folder, good)
        step = f"{STEP} {shlex.quote(str(config))} ../reference"
        return measure(f"cd tree && {step} && git bisect start {BAD} {good} && git bisect run {step}", folder, CULPRIT)

    flags = shlex.join([str(config), "--repo", str(clone), "--mode", "train"])
    compare(name, runs, by_hand, f"{SHAPEGUARD} bisect {good} {BAD} {flags}", CULPRIT)


def scanning(name: str, runs: int, clone: Path, last: str, config: str) -> None:
    flags = shlex.join([f"{last}~300", last, config, "--scan", "--repo", str(clone), "--mode", "train"])
    command = f"{SHAPEGUARD} bisect {flags}"

    def every_tree(folder: Path) -> Measure:
        (own := folder / "other").mkdir()
        return measure(f"{command} --no-reuse; test $? -le 1", own)

    compare(name, runs, every_tree, f"{command}; test $? -le 1")


def patching(runs: int, clone: Path) -> None:
    """A diff of the built-in net dicts with HEAD, which is cached, after an edit to one line of one layer class."""
    command = f"cd tree && {SHAPEGUARD} diff builtin:layers builtin:models --base HEAD"
    with tempfile.TemporaryDirectory() as scratch:
        checked_out(clone, folder := Path(scratch), NEWEST)
        measure(f"{command} --rev HEAD", folder)
        file = folder / "tree/returnn/tf/layers/basic.py"
        source, turns = file.read_text(), itertools.count()

        def after_edit(layer_class: str, flags: str = "") -> Measure:
            before, start, rest = source.partition(f"\nclass {layer_class}(")
            # The number keeps the cache, and the run before, from answering.
            edited = re.sub(r"(if (self.)?with_bias):", rf"\1 and {next(turns)} < 0:", rest, count=1)
            file.write_text(before + start + edited)
            return measure(f"{command} {flags}; test $? = 1", folder, "building")

        full, memory = after_edit("ConvLayer", "--no-reuse")
        for name in ("ConvLayer", "LinearLayer"):
            seconds, megabytes = median([after_edit(name) for _ in range(runs)])
            line = f"edit to {name}: {seconds:.2f} s, {megabytes:.0f} MB; in full {full:.1f} s, {memory:.0f} MB"
            print(f"{line}; {full / seconds:.1f} times as fast", flush=True)


def recording(runs: int, clone: Path) -> None:
    texts = [
        item.text for name, item in corpus.texts().items() if name.startswith(("builtin:models", "builtin:layers"))
    ]

    def by_hand(folder: Path) -> Measure:
        """A process for each case, on all cores. A sample of the cases stands for all."""
        checked_out(clone, folder, NEWEST)
        for index in range(SAMPLED_CASES + 1):
            (folder / f"{index}.config").write_text(texts[index * (len(texts) - 1) // SAMPLED_CASES])
        # The first writes the bytecode.
        measure(f"cd tree && {STEP} ../0.config ../0.json", folder)
        steps = f"seq {SAMPLED_CASES} | xargs -P {os.cpu_count()} -I N {STEP} ../N.config ../N.json"
        seconds, megabytes = measure(f"cd tree && {steps}", folder)
        return seconds * len(texts) / SAMPLED_CASES, megabytes

    flags = shlex.join(["--repo", str(clone), "--rev", NEWEST])
    compare("record", runs, by_hand, f"{SHAPEGUARD} record builtin:models builtin:layers {flags}")


def scaling(runs: int, clone: Path) -> None:
    """A diff in which the first layer changes, and every other one follows."""
    for configs, layers in ((1, 600), (1, 6000), (50, 3), (500, 3)):
        network = {"l0": {"class": "split_dims", "from": "data", "axis": "F", "dims": (-1, 1)}}
        for index in range(1, layers):
            network[f"l{index}"] = {"class": "activation", "activation": "tanh", "from": f"l{index - 1}"}
        network["output"] = network.pop(f"l{layers - 1}")
        with tempfile.TemporaryDirectory() as folder:
            for index in range(configs):
                Path(folder, f"{index}.config").write_text(
                    render({"extern_data": {"data": {"dim": 2 + index}}, "network": network})
                )
            flags = shlex.join([folder, "--repo", str(clone), "--base", GOOD_30, "--rev", BAD, "--mode", "train"])
            compare(f"{configs} x {layers} layers", runs, None, f"{SHAPEGUARD} diff {flags}; test $? = 1")


def rebuilds(runs: int, commands: Sequence[str], check: str = "") -> str:
    """Time the commands in turn, and describe their medians. A first run compiles native ops, and is not counted."""
    with tempfile.TemporaryDirectory() as folder:
        # A setting that no config reads keeps the cache from answering.
        turns = [
            [measure(f"{command} --set turn={turn}{check}", Path(folder)) for command in commands]
            for turn in range(runs + 1)
        ]
    medians = map(median, zip(*turns[1:], strict=True))
    return "; the other release ".join(f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in medians)


def real_models(runs: int, clone: Path, configs: Sequence[Path], commands: Sequence[str]) -> None:
    """One build of each config with each command."""
    for config, flag in itertools.product(configs, ("--no-values", "--values")):
        flags = shlex.join([str(config), "--repo", str(clone), "--rev", NEWEST, "--mode", "train", flag])
        times = rebuilds(runs, [f"{command} show {flags}" for command in commands])
        print(f"{config.name} {flag}: {times}", flush=True)


def changed_models(runs: int, clone: Path, published: Path | None) -> None:
    """A diff with values that finds a change, and so inspects it."""
    sides = {
        CONFORMER.absolute(): f"--base {NEWEST} --rev {NEWEST} --set behavior_version=24 --base-set behavior_version=21"
    }
    sides |= {published: f"--base {CULPRIT}~ --rev {CULPRIT}"} if published else {}
    for config, revisions in sides.items():
        flags = shlex.join([str(config), "--repo", str(clone), "--mode", "train", "--values"])
        times = rebuilds(runs, [f"{SHAPEGUARD} diff {flags} {revisions}"], check="; test $? = 1")
        print(f"{config.name}, changed: {times}", flush=True)


def sisyphus_job(runs: int, setup: Path) -> None:
    """A diff with values between two commits of RETURNN, and one between two of i6_experiments that finds a change."""
    job, returnn, experiments = setup / "jobs/ctc", setup / "tools/returnn", setup / "recipe/i6_experiments"
    flags = shlex.join([str(job), "--repo", str(returnn), "--base", f"{NEWEST}~10", "--rev", NEWEST, "--values"])

    def bare_steps(folder: Path) -> Measure:
        """The passes of the diff at both revisions side by side. A first run lists them and compiles what it can."""
        step = f"{PASSES} {shlex.quote(str(job / 'output/returnn.config'))} ../../passes"
        for side, revision in (("old", f"{NEWEST}~10"), ("new", NEWEST)):
            (folder / side).mkdir()
            checked_out(returnn, folder / side, revision)
            measure(f"cd tree && {step}", folder / side)
        return measure(f"(cd old/tree && {step}) & (cd new/tree && {step}) && wait $!", folder, "its steps take")

    compare("Sisyphus job, unchanged", runs, bare_steps, f"{SHAPEGUARD} diff {flags}", "1 case is unchanged")
    with tempfile.TemporaryDirectory() as folder:
        clone = Path(folder, experiments.name)
        with_another_blank(experiments, clone)
        flags = shlex.join([str(job), "--repo", str(clone), "--returnn", str(returnn), "--base", "HEAD~", "--values"])
        compare("Sisyphus job, changed", runs, None, f"{SHAPEGUARD} diff {flags} --rev HEAD; test $? = 1", "loss:ctc")


def with_another_blank(experiments: Path, clone: Path) -> None:
    """Make a bare clone with a further commit, in which the CTC losses take label 0 for the blank."""
    Git(clone.parent)("clone", "--quiet", "--shared", "--bare", str(experiments), str(clone))
    git = Git(clone, ("-c", "user.name=benchmark", "-c", "user.email=")).with_variables(GIT_INDEX_FILE=clone / "index")
    source = git.raw("show", f"HEAD:{CTC_RECIPE}").replace(b"blank_index=model.blank_idx", b"blank_index=0")
    git("read-tree", "HEAD")
    git("update-index", "--cacheinfo", "100644", git("hash-object", "-w", "--stdin", stdin=source), CTC_RECIPE)
    git("update-ref", "HEAD", git("commit-tree", "-p", "HEAD", "-m", "Blank", git("write-tree", "--missing-ok")))


def gemma(runs: int) -> None:
    """A bisect over releases of transformers. Both sides install from a folder that holds all downloads."""
    with tempfile.TemporaryDirectory() as wheels:
        for version in GEMMA_RELEASES:
            download = ["download", "--quiet", "--dest", wheels, f"transformers=={version}"]
            subprocess.run([sys.executable, "-m", "pip", *download], check=True)
        offline = f"export PIP_CONFIG_FILE=/dev/null PIP_NO_INDEX=1 PIP_EXTRA_INDEX_URL= PIP_FIND_LINKS={wheels}; "
        search = shlex.join([sys.executable, str(BASELINE_SEARCH), str(GEMMA), "transformers", *GEMMA_RELEASES])
        ends = f"pypi:{GEMMA_RELEASES[0]} pypi:{GEMMA_RELEASES[-1]}"
        ours = f"{offline}{SHAPEGUARD} bisect {ends} {shlex.quote(str(GEMMA))} --package transformers"
        compare("Gemma", runs, lambda folder: measure(offline + search, folder, "4.39.0"), ours, "transformers 4.39.0")


def fixes(clone: Path, listed: Path) -> None:
    """`fix` of each config, once. They share a cache only for the native ops, which the first ones compile."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        for line in listed.read_text().splitlines():
            name, *own = shlex.split(line)
            flags = [str(listed.parent / name), *own, "--repo", str(clone), "--rev", NEWEST]
            command = f"{SHAPEGUARD} fix {shlex.join(flags)} --behavior-version latest 2>progress; test $? -le 1"
            took, megabytes = measure(command, Path(folder))
            seconds.append(took)
            state = Path(folder, "output").read_text().partition(":")[0]
            print(f"fix {name}: {took:.0f} s, {megabytes:.0f} MB; {state}", flush=True)
    print(f"fix: median {statistics.median(seconds):.0f} s, at most {max(seconds):.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clone", type=lambda text: Path(text).absolute())
    parser.add_argument("--published", type=lambda text: Path(text).absolute())
    parser.add_argument("--setup", type=lambda text: Path(text).absolute())
    parser.add_argument("--fix", type=lambda text: Path(text).absolute())
    parser.add_argument("--other")
    parser.add_argument("--runs", type=int, default=3)
    works: dict[str, Callable[[], None]] = {
        "help": lambda: compare("--help", args.runs, None, f"{SHAPEGUARD} --help"),
        "30": lambda: bisection("30 commits", args.runs, args.clone, GOOD_30, SPLIT.absolute()),
        "900": lambda: bisection("900 commits", args.runs, args.clone, GOOD_900, SPLIT.absolute()),
        "published": lambda: bisection("published config", args.runs, args.clone, GOOD_30, args.published),
        "edit": lambda: patching(args.runs, args.clone),
        "scan2021": lambda: scanning("scan in 2021", args.runs, args.clone, BAD, str(SPLIT.absolute())),
        "scan2026": lambda: scanning("scan in 2026", args.runs, args.clone, NEWEST, "builtin:models/attention"),
        "record": lambda: recording(args.runs, args.clone),
        "models": lambda: real_models(
            args.runs,
            args.clone,
            [CONFORMER.absolute(), *filter(None, [args.published])],
            [SHAPEGUARD, *filter(None, [args.other])],
        ),
        "changed": lambda: changed_models(args.runs, args.clone, args.published),
        "sisyphus": lambda: sisyphus_job(args.runs, args.setup),
        "fix": lambda: fixes(args.clone, args.fix),
        "gemma": lambda: gemma(args.runs),
        "scale": lambda: scaling(args.runs, args.clone),
    }
    parser.add_argument("--only", nargs="+", choices=works, default=list(works))
    args = parser.parse_args()
    for name in args.only:
        if {"published": args.published, "sisyphus": args.setup, "fix": args.fix}.get(name, True):
            works[name]()


if __name__ == "__main__":
    main()
