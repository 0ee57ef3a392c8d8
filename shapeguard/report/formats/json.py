"""JSON: one object for each command. Its fields are a contract: add to them, and never change one."""

import json
import math
from collections.abc import Iterator
from typing import Any

from shapeguard.core.case import Case
from shapeguard.core.change import Change
from shapeguard.core.comparison import Comparison, Culprit, Gap, OutputEffect, SearchResult, is_built, layers_of
from shapeguard.core.edits import ArgumentEdit, Edit, NewLayer, OptionEdit, SettingEdit
from shapeguard.core.fix import Fix
from shapeguard.core.results import (
    Bisection,
    Builds,
    Check,
    Diff,
    Find,
    Fuzzing,
    LawResult,
    LeftOut,
    Recording,
    Upgrade,
    VersionStep,
)
from shapeguard.core.revision import Move
from shapeguard.core.setup import Setup
from shapeguard.probe.protocol.inspection import Difference, Element
from shapeguard.probe.protocol.messages import Build, Unfinished
from shapeguard.probe.protocol.snapshot import as_stored
from shapeguard.report import sentences
from shapeguard.report.layer_table import reads_of
from shapeguard.report.sentences import error_of

Object = dict[str, Any]


def _dump(**document: Any) -> str:
    return json.dumps(document, indent=1)


def failure(message: str, exit_code: int) -> str:
    return _dump(exit_code=exit_code, error=message)


def show(builds: Builds, verbose: bool) -> str:
    document = _builds(builds)
    for case, outcome in zip(document["cases"], builds.outcomes.values(), strict=True):
        case["snapshot"] = list(_layers(outcome)) if isinstance(outcome, Build) else []
        run = outcome.snapshot.run if isinstance(outcome, Build) else None
        case["measurements"] = list(map(as_stored, run.measurements)) if run else []
    return _dump(**document)


def init(result: Setup, verbose: bool) -> str:
    return _dump(
        exit_code=result.exit_code,
        settings=result.settings,
        written=list(map(str, result.written)),
        kept=list(map(str, result.kept)),
        failed=result.failed and _builds(result.failed),
        not_in_corpus=result.not_in_corpus,
        recorded=result.recording and _recording(result.recording),
        workflow=result.workflow and {"file": str(result.workflow.file), "text": result.workflow.text},
        next=result.next_command,
    )


def record(result: Recording, verbose: bool) -> str:
    return _dump(**_recording(result))


def _recording(result: Recording) -> Object:
    new = [{"config": item.config, "mode": item.mode} for item in result.comparisons if item.status == "new"]
    return dict(
        _builds(result.builds),
        new=new,
        changes=_changes_of(result.comparisons),
        pruned=result.pruned,
        unguarded=list(map(_case, result.unguarded)),
        kept=list(map(_case, result.kept)),
    )


def diff(result: Diff, verbose: bool) -> str:
    recorded = {repr(origin.environment): origin.environment for origin in result.origins.values()}
    return _dump(
        **_cases(result),
        changes=_changes_of(result.comparisons),
        **_left_out(result.left_out),
        exit_code=result.exit_code,
        accept=result.accept,
        environment=result.revision.versions,
        recorded_environments=list(recorded.values()),
        **(_search(result.search) if result.search else {}),
    )


def bisect(result: Bisection, verbose: bool) -> str:
    reduced = None
    if reduction := result.reduction:
        file, error = str(result.reduced_file) if reduction.text else None, reduction.reason or None
        reduced = {"file": file, "layers": reduction.layers, "mode": reduction.case.mode, "error": error}
    return _dump(
        **_search(result.search),
        revisions_built=result.revisions_built,
        **_cases(result.ends),
        reduced=reduced,
        passed_over=result.ends.left_out.no_network,
    )


def upgrade(result: Upgrade, verbose: bool) -> str:
    errors = {case: error_of(outcome) for case, outcome in result.builds.outcomes.items()}
    cases = [
        {**_case(case), "behavior_version": version, "error": errors[case], "steps": list(map(_step, steps))}
        for case, version, steps in result.cases
    ]
    return _dump(cases=cases, passed_over=result.builds.left_out.no_network, fix=result.fix_commands)


def fix(result: Fix, verbose: bool) -> str:
    def cases(comparisons: list[Comparison]) -> list[Object]:
        return [{**_comparison(item, []), "epoch": item.case and item.case.config.epoch} for item in comparisons]

    return _dump(
        config=result.config,
        exit_code=result.exit_code,
        base=result.base.lasting_name,
        behavior_version=result.behavior_version,
        edits=list(map(_edit, result.edits)),
        diff=result.diff,
        out=result.out and str(result.out),
        cases=cases(result.comparisons),
        structure_only=[{"mode": case.mode, "epoch": case.config.epoch} for case in result.structure_only],
        remaining=cases([*result.remaining, *result.not_compared]),
        changes=_changes_of(result.remaining),
        blocking_version=result.blocking_version,
        advice=result.advice,
        elsewhere=list(map(_edit, result.elsewhere)),
        not_exercised=result.not_exercised,
    )


def _edit(edit: Edit) -> Object:
    details: Object = dict.fromkeys(("layer", "function", "option", "before", "file", "line"))
    match edit:
        case OptionEdit():
            details |= {"kind": "option", "layer": edit.layer, "option": ".".join(edit.keys), "before": edit.old}
        case NewLayer():
            details |= {"kind": "layer", "layer": edit.layer}
        case SettingEdit():
            details |= {"kind": "setting", "option": edit.name}
        case ArgumentEdit():
            place = {"function": edit.function, "file": edit.file, "line": edit.line}
            details |= {"kind": "argument", "option": edit.name, **place}
    return {**details, "after": edit.new, "reason": edit.reason or None}


def check(result: Check, verbose: bool) -> str:
    return _dump(
        violations=list(map(_trial, result.violations)),
        accepted=[{**_trial(item), "reason": item.accepted} for item in result.accepted],
        holds=[_trial(item) for item in result.results if item.trial.outcome == "holds"],
        not_tried=[_trial(item) for item in result.results if item.trial.outcome == "not_tried"],
        out_type=result.handling,
        **_builds(result.builds),
    )


def fuzz(result: Fuzzing, verbose: bool) -> str:
    return _dump(
        finds=list(map(_find, result.finds)),
        changes=[_change(str(find.file), find.mode, change) for find in result.finds for change in find.changes],
        seed=result.seed,
        generated=len(result.comparisons),
        built=result.built,
        favoured=result.favoured,
    )


def _case(case: Case) -> Object:
    return {"config": case.config.name, "mode": case.mode}


def _change(config: str, mode: str, change: Change) -> Object:
    what = "layer", "kind", "before", "after", "level"
    details = "caused_by", "layer_class", "breaks_checkpoints", "note", "part", "renamed", "function", "file", "line"
    fields = {name: getattr(change, name) for name in (*what, *details)}
    return {"config": config, "mode": mode, **fields, "difference": _difference(change.difference)}


def _difference(found: Difference | None) -> Object | None:
    def element(item: Element, size: float | None) -> Object:
        return {"difference": size, "index": item.position, "step": item.step, "before": item.old, "after": item.new}

    if found is None:
        return None
    return {
        "differing": found.differing,
        "elements": found.count,
        "largest_absolute": element(found.most_absolute, found.most_absolute.absolute),
        "largest_relative": element(found.most_relative, found.most_relative.relative),
    }


def _changes_of(comparisons: list[Comparison]) -> list[Object]:
    return [_change(item.config, item.mode, change) for item in comparisons for change in item.changes]


def _gaps(gaps: list[Gap]) -> list[Object]:
    return [{"layer": gap.layer, "reason": gap.reason} for gap in gaps]


def _stand_ins(*outcomes: Build | Unfinished | None) -> list[str]:
    return sorted({name for outcome in outcomes if isinstance(outcome, Build) for name in outcome.stand_ins})


def _left_out(left_out: LeftOut) -> Object:
    return {"passed_over": left_out.no_network, "remarks": list(sentences.remarks(left_out))}


def _builds(builds: Builds) -> Object:
    cases = [
        {
            **_case(case),
            "built": is_built(outcome),
            "layers": len(layers_of(outcome)),
            "error": error_of(outcome),
            "finished": isinstance(outcome, Build),
            "stand_ins": _stand_ins(outcome),
            "not_run": _gaps(sentences.gaps_of(outcome)),
            "not_exercised": outcome.not_exercised if isinstance(outcome, Build) else [],
        }
        for case, outcome in builds.outcomes.items()
    ]
    return {"cases": cases, **_left_out(builds.left_out)}


def _layers(build: Build) -> Iterator[Object]:
    reads = reads_of(build.snapshot.layers)
    for layer in build.snapshot.layers:
        consumed, produced = build.signatures.get(layer.name, ([], []))
        shown = {"shape": str(layer.shape), "input_dims": consumed, "output_dims": produced}
        yield {**as_stored(layer), **shown, "from": list(map(str, reads[layer.name]))}


def _cases(result: Diff) -> Object:
    not_run = [*sentences.code_not_run(result, 10), *sentences.unused_packages(result)]
    lines = [
        {"file": item.file, "function": item.function or None, "lines": item.lines} for item in result.code_not_run
    ]
    cases = [_comparison(item, not_run) for item in result.comparisons]
    return {
        "cases": cases,
        "lines_not_run": lines,
        "distributions": list(map(_move, result.moves)),
        "fix": result.fix_commands,
    }


def _move(move: Move) -> Object:
    return {"package": move.name, "before": move.before, "after": move.after}


def _comparison(item: Comparison, code_not_run: list[str]) -> Object:
    unused = item.unused_package and sentences.unused_reason(item.unused_package)
    return {
        "config": item.config,
        "mode": item.mode,
        "status": item.status,
        "error": error_of(item.after) or error_of(item.before) or unused,
        "stand_ins": _stand_ins(item.before, item.after),
        "values": bool(item.case and item.case.values),
        "not_run": _gaps(item.gaps),
        "not_exercised": [*item.not_exercised, *item.golden_notes, *code_not_run],
        "impact": item.impact._asdict(),
        "in_float64": item.in_float64,
        "base_config": item.base_config,
        "outputs": list(map(_output, item.outputs)),
    }


def _output(effect: OutputEffect) -> Object:
    found = effect.elements
    return {
        "layer": effect.layer,
        "differs": effect.differs,
        "distance": effect.distance if math.isfinite(effect.distance) else None,
        "difference": _difference(found.difference) if found else None,
        "positions": found.positions if found and found.positions else None,
        "other_choices": found.other_choices if found and found.positions else None,
    }


def _step(step: VersionStep) -> Object:
    item = step.comparison
    details = {"error": error_of(item.after), "not_run": _gaps(item.gaps), "changes": _changes_of([item])}
    return {
        "from": step.base,
        "to": step.version,
        "effect": step.effect,
        **details,
        "impact": item.impact._asdict(),
        "not_exercised": item.not_exercised,
    }


def _trial(item: LawResult) -> Object:
    trial = item.trial
    document = {**_case(item.case), "layer": trial.layer, "layer_class": trial.layer_class, "law": trial.law}
    if trial.outcome == "violated":
        message = f"{trial.message}: {'; '.join(trial.results)}" + (f". Remedy: {trial.remedy}" if trial.remedy else "")
        return {**document, "message": message, "results": trial.results, "remedy": trial.remedy}
    return {**document, "message": trial.message} if trial.message else document


def _find(find: Find) -> Object:
    cause = {"layer_class": find.cause.layer_class, "kind": find.cause.kind}
    return {"file": str(find.file), "mode": find.mode, **cause, "layers": find.layers, "networks": find.networks}


def _search(search: SearchResult) -> Object:
    return {
        "culprits": list(map(_culprit, search.culprits)),
        "flaky": list(map(_case, search.flaky)),
        "unconfirmed": [{**_case(case), "reason": why} for case, why in search.unconfirmed.items()],
        "untested": [revision.spec for revision in search.untested],
        "untested_reasons": {revision.spec: reason for revision, reason in search.reasons.items()},
        "affected": [revision.spec for revision in search.affected],
    }


def _culprit(culprit: Culprit) -> Object:
    after, exact, commits = culprit.after, culprit.is_exact, culprit.commits
    candidates = [] if exact else culprit.candidates
    undone = next((item.after for item in culprit.undoes if item.is_exact), None)
    document: Object = {
        "commit": after.commit if exact and after.kind == "commit" else None,
        "release": after.release if exact else None,
        "package": after.moved_name if len({item.moved_name for item in culprit.candidates}) == 1 else None,
        "candidates": [(commits[item] if item.release else None) or item.moved_part.spec for item in candidates],
        "candidate_packages": [item.moved_name for item in candidates],
        "subject": after.subject if exact else "",
        "changes": [
            _change(case.config.name, case.mode, item) for case in culprit.changes for item in culprit.changes[case]
        ],
        "date": after.date if exact and after.date else None,
        "worktree": exact and after.kind == "worktree",
        "on_good_branch": culprit.on_good_branch,
        "drift": culprit.is_drift,
        "impacts": [{**_case(case), **impact._asdict()} for case, impact in culprit.impacts.items()],
        "dependencies": [{**_move(move), "is_cause": move.is_cause} for move in culprit.dependencies],
        "by_itself": culprit.by_itself if culprit.dependencies else True,
        "url": after.url if exact else None,
        "undoes": undone.release or undone.commit if undone else None,
    }
    if after.release:
        document.update(
            release_commit=commits[after],
            previous_release=culprit.previous_release,
            yanked_releases=[item.release for item in culprit.yanked],
            releases_searched=culprit.are_releases_searched,
            previous_commit=commits[culprit.before],
            candidate_releases=[item.release for item in candidates],
        )
    return document
