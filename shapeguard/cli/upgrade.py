from shapeguard.cli import shared
from shapeguard.cli.shared import Format
from shapeguard.core.errors import Exit
from shapeguard.probe.protocol.messages import Unfinished
from shapeguard.settings.options import Options


def upgrade(
    options: Options,
    configs: shared.Configs = None,
    rev: shared.Rev = None,
    strict: shared.Strict = None,
    form: shared.FormatOption = Format.text,
) -> int:
    """Tell what each later behavior_version does to a config."""
    from shapeguard.cli import running
    from shapeguard.commands import upgrade as job
    from shapeguard.report.formats import json
    from shapeguard.report.formats.text.versions import render


    with running.open_session(options) as session:
        result = job.upgrade(session, configs or [], rev, session.selection(strict))
    print(json.dump(json.upgrade(result)) if form == "json" else render(result, options.verbose))
    effects = {step.effect for walk in result.walks for step in walk.steps}
    stuck = any(isinstance(walk.start, Unfinished) for walk in result.walks)
    if stuck or "unfinished" in effects or all(walk.version is None for walk in result.walks):
        return Exit.UNFINISHED
    if effects & {"changes", "rejected"}:
        return Exit.FOUND
    return Exit.UNFINISHED if "partial" in effects else Exit.OK
