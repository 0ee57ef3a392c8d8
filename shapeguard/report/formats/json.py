"""One JSON object for each command. Its fields are a contract: add to them, and never change one."""

import json
from collections.abc import Iterable
from typing import Any

from shapeguard.commands.bisect import Bisection
from shapeguard.commands.check import Check, LawResult
from shapeguard.commands.diff import Diff
from shapeguard.commands.fuzz import Fuzzing
from shapeguard.commands.record import Builds, Recording
from shapeguard.commands.upgrade import Step, Upgrade
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Culprit, SearchResult
from shapeguard.core.errors import Exit
from shapeguard.core.revision import Revision
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.probe.protocol.snapshot import as_stored
from shapeguard.report import sentences as summary

Object = dict[str, Any]


def dump(document: Object) -> str:
    return json.dumps(document, indent=1)


def record(builds: Builds) -> Object:
    cases = [
        {
            "config": case.config.name,
            "mode": case.mode,
            "built": _error(outcome) is None,
            "layers": len(outcome.snapshot.layers) if isinstance(outcome, Build) else 0,
            "error": _error(outcome),
            "finished": isinstance(outcome, Build),
            "stand_ins": _stand_ins([outcome]),
            "not_run": [
                {"layer": layer.name, "reason": str(layer.not_run)}
                for layer in (outcome.snapshot.layers if isinstance(outcome, Build) else ())
                if layer.not_run
            ],
        }
        for case, outcome in builds.outcomes.items()
    ]
    return {"cases": cases, "passed_over": builds.passed_over, "remarks": builds.remarks}


def recording(result: Recording) -> Object:
    return {
        **record(result.builds),
        "new": [{"config": item.config, "mode": item.mode} for item in result.comparisons if item.status == "new"],
        "changes": [_change(item.config, item.mode, change) for item in result.comparisons for change in item.changes],
        "pruned": result.pruned,
    }


def show(builds: Builds) -> Object:
    document = record(builds)
    for case, outcome in zip(document["cases"], builds.outcomes.values(), strict=True):
        case["snapshot"] = _layers(outcome) if isinstance(outcome, Build) else []
    return document


def _layers(build: Build) -> list[Object]:
    layers = []
    for layer in build.snapshot.layers:
        consumed, produced = build.signatures.get(layer.name, ([], []))
        more = {"shape": str(layer.shape), "input_dims": consumed, "output_dims": produced}
        layers.append({**as_stored(layer), **more})
    return layers


def diff(result: Diff) -> Object:
    return {
        "cases": list(map(_case, result.comparisons)),
        "changes": [_change(item.config, item.mode, change) for item in result.comparisons for change in item.changes],
        "passed_over": result.passed_over,
        "remarks": result.remarks,
        "exit_code": result.exit_code,
        "accept": summary.accepting(result),
        "environment": result.environment,
        "recorded_environments": list(
            {repr(item.environment): item.environment for item in result.origins.values()}.values()
        ),
        **(_trace(result.trace) if result.trace else {}),
    }


def failed(message: str) -> Object:
    return {"exit_code": Exit.UNFINISHED, "error": message}


def _trace(trace: SearchResult) -> Object:
    return {
        "culprits": list(map(_culprit, trace.culprits)),
        "flaky": [{"config": case.config.name, "mode": case.mode} for case in trace.flaky],
        "unconfirmed": [
            {"config": case.config.name, "mode": case.mode, "reason": why} for case, why in trace.unconfirmed.items()
        ],
    }


def bisection(result: Bisection) -> Object:
    reduction, reduced_file = result.reduction, result.reduced_file
    reduced = reduction and {
        "file": str(reduced_file) if reduction.text else None,
        "layers": reduction.layers,
        "mode": reduction.case.mode,
        "error": reduction.reason or None,
    }
    return {
        **_trace(result.trace),
        "revisions_built": result.revisions_built,
        "cases": list(map(_case, result.ends.comparisons)),
        "untested": [revision.spec for revision in result.trace.untested],
        "reduced": reduced,
        "passed_over": result.ends.passed_over,
    }


def check(result: Check) -> Object:
    def having(outcome: str) -> list[Object]:
        return [_verdict(item) for item in result.verdicts if item.trial.outcome == outcome]

    return {
        "violations": list(map(_verdict, result.violations)),
        "accepted": [{**_verdict(item), "reason": item.accepted} for item in result.accepted],
        "holds": having("holds"),
        "not_tried": having("not_tried"),
        "out_type": result.handling,
        **record(result.builds),
    }


def _verdict(item: LawResult) -> Object:
    trial = item.trial
    document: Object = {
        "config": item.case.config.name,
        "mode": item.case.mode,
        "layer": trial.layer,
        "layer_class": trial.layer_class,
        "law": trial.law,
    }
    if trial.outcome == "violated":
        message = f"{trial.message}: {'; '.join(trial.results)}" + (f". Remedy: {trial.remedy}" if trial.remedy else "")
        return {**document, "message": message, "results": trial.results, "remedy": trial.remedy}
    return {**document, "message": trial.message} if trial.message else document


def fuzz(result: Fuzzing) -> Object:
    finds = [
        {
            "file": str(find.file),
            "mode": find.mode,
            "layer_class": find.cause.layer_class,
            "kind": find.cause.kind,
            "layers": find.layers,
            "networks": find.networks,
        }
        for find in result.finds
    ]
    return {
        "finds": finds,
        "changes": [_change(str(find.file), find.mode, change) for find in result.finds for change in find.changes],
        "seed": result.seed,
        "generated": len(result.comparisons),
        "built": result.built,
        "favoured": result.favoured,
    }


def upgrade(result: Upgrade) -> Object:
    cases = [
        {
            "config": walk.case.config.name,
            "mode": walk.case.mode,
            "behavior_version": walk.version,
            "error": _error(walk.start),
            "steps": list(map(_step, walk.steps)),
        }
        for walk in result.walks
    ]
    return {"cases": cases, "passed_over": result.builds.passed_over}


def _step(step: Step) -> Object:
    item = step.comparison
    return {
        "from": step.base,
        "to": step.version,
        "effect": step.effect,
        "error": _error(item.after),
        "not_run": _case(item)["not_run"],
        "changes": [_change(item.config, item.mode, change) for change in item.changes],
    }


def _error(outcome: Build | Unfinished | None) -> str | None:
    if isinstance(outcome, Unfinished):
        return outcome.reason
    if outcome is None or not outcome.snapshot.failure:
        return None
    return str(outcome.snapshot.failure) + (f" ({outcome.hint})" if outcome.hint else "")


def _stand_ins(outcomes: Iterable[Build | Unfinished | None]) -> list[str]:
    return sorted({name for outcome in outcomes if isinstance(outcome, Build) for name in outcome.stand_ins})


def _case(item: Comparison) -> Object:
    return {
        "config": item.config,
        "mode": item.mode,
        "status": item.status,
        "error": _error(item.after) or _error(item.before),
        "stand_ins": _stand_ins([item.before, item.after]),
        "values": bool(item.case and item.case.values),
        "not_run": [{"layer": gap.layer, "reason": gap.reason} for gap in item.gaps],
    }


def _change(config: str, mode: str, change: Change) -> Object:
    names = "layer kind before after level caused_by layer_class breaks_checkpoints note part"
    return {"config": config, "mode": mode, **{name: getattr(change, name) for name in names.split()}}


def _culprit(culprit: Culprit) -> Object:
    after, exact = culprit.after, culprit.is_exact
    document: Object = {
        "commit": after.commit if exact and after.kind == "commit" else None,
        "release": after.release if exact else None,
        "candidates": [] if exact else [_name(culprit, revision) for revision in culprit.candidates],
        "subject": after.subject if exact else "",
        "changes": [
            _change(case.config.name, case.mode, change)
            for case, changes in culprit.changes.items()
            for change in changes
        ],
        "date": after.date if exact and after.date else None,
        "worktree": exact and after.kind == "worktree",
        "on_good_branch": culprit.on_good_branch,
    }
    if after.release:
        document.update(
            release_commit=culprit.commits[after],
            previous_release=culprit.before.release,
            previous_commit=culprit.commits[culprit.before],
            candidate_releases=[] if exact else [revision.release for revision in culprit.candidates],
        )
    return document


def _name(culprit: Culprit, revision: Revision) -> str:
    return (culprit.commits[revision] if revision.release else None) or revision.spec
