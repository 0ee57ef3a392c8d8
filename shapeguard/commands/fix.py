"""`fix`: edits a config so that it means on a new revision, or under a later behaviour version, what it has meant."""

from dataclasses import replace
from pathlib import Path

from shapeguard.commands.session import Session, refuse_misfits, with_missed_modes
from shapeguard.core.case import BUILTIN, Case, Config
from shapeguard.core.errors import UnfinishedError, UsageError
from shapeguard.core.fix import Fix
from shapeguard.core.revision import Revision
from shapeguard.fix.moves import moves_in
from shapeguard.settings import guess
from shapeguard.settings.options import FixArguments
from shapeguard.system.files import check_writable, overwrite

SIZE_LIMIT = 2 << 20


def run(session: Session, arguments: FixArguments) -> Fix:
    # Other commands should not wait for LibCST.
    from shapeguard.fix.fixer import Fixer

    if arguments.base is None and arguments.behavior_version is None:
        raise UsageError("fix needs to know what to keep. Give --base REV, --behavior-version latest, or both.")
    if session.given.values is False:
        raise UsageError("fix verifies its edits by running the network. Leave out --no-values.")
    out = None if arguments.out is None else Path(arguments.out)
    if out and out.exists() and not out.is_file():
        raise UsageError(f"--out: {out} is a folder, a device or a pipe. Give the name of a file.")
    if out:
        check_writable("--out", out.resolve())
    revision = session.resolver.resolve(arguments.rev)
    base = revision if arguments.base is None else session.resolver.resolve(arguments.base)
    cases = session.corpus([arguments.config], base, revision, sharded=False).cases
    config = _only_config(cases, str(arguments.config))
    if arguments.behavior_version is not None and "behavior_version" in dict(cases[0].overrides):
        raise UsageError("--behavior-version sets the version in the file, which --set would override. Leave that out.")
    content = config.path.read_bytes()
    fixer = Fixer(session.runner, session.examiner, session.progress, config.name, content)
    given_base, base = base, _base_after_moves(session, config, base)
    cases = with_missed_modes(cases, fixer.inventories(base, cases).items())
    result = fixer.fix(cases, base, revision, arguments.behavior_version, session.selection(strict=False, impact=True))
    refuse_misfits((item.case, side) for item in result.comparisons for side in (item.before, item.after) if item.case)
    if out:
        if config.path.read_bytes() != content:
            raise UnfinishedError(f"{config.name} was edited meanwhile, so {out} is not written. Run fix again.")
        overwrite(out, result.text.encode(), like=config.path)
    return replace(result, out=out, moved_from=None if base == given_base else given_base)


def _base_after_moves(session: Session, config: Config, base: Revision) -> Revision:
    """Return the revision at which the config now gives the model that it gave at `base`."""
    for move in moves_in(guess.read_text(config.path)):
        if move.base == base.lasting_name and not move.is_complete:
            raise UsageError(
                f"{config.name} is partly fixed for {move.revision}, and no longer gives its model at {base.label}. "
                "Run fix on the original."
            )
        base = session.resolver.resolve(move.revision) if move.base == base.lasting_name else base
    return base


def _only_config(cases: list[Case], name: str) -> Config:
    configs = list(dict.fromkeys(case.config for case in cases))
    if len(configs) != 1 or name.startswith(BUILTIN):
        raise UsageError(f"fix edits one config of yours, and {name} is none. Name its file, or its job's folder.")
    (config,) = configs
    if config.is_model_file:
        raise UsageError(f"fix is for RETURNN configs, and {config.name} is a model file. Use diff.")
    if config.path.stat().st_size > SIZE_LIMIT:
        raise UsageError(f"{config.name} is larger than {SIZE_LIMIT >> 20} MiB, the limit for fix.")
    if not guess.is_python(config.path):
        raise UsageError(f"fix edits Python, and RETURNN reads {config.name} as that only if it starts with #!.")
    return config
