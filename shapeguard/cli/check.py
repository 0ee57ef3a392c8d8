from shapeguard.cli import shared
from shapeguard.cli.shared import Format
from shapeguard.core.errors import Exit
from shapeguard.probe.protocol.messages import Unfinished
from shapeguard.settings.options import Options


def check(
    options: Options, configs: shared.Configs = None, rev: shared.Rev = None, form: shared.FormatOption = Format.text
) -> int:
    """Test every layer against the laws, at one revision."""
    from shapeguard.cli import running
    from shapeguard.commands import check as job
    from shapeguard.report.formats import json
    from shapeguard.report.formats.text import laws


    with running.open_session(options) as session:
        result = job.check(session, configs or [], rev)
    print(json.dump(json.check(result)) if form == "json" else laws.check(result, options.verbose))
    outcomes = result.builds.outcomes
    if options.verbose:
        running.print_tracebacks((case.label, outcome) for case, outcome in outcomes.items())
    tried = any(item.trial.outcome != "not_tried" for item in result.verdicts)
    if not tried or any(isinstance(outcome, Unfinished) for outcome in outcomes.values()):
        return Exit.UNFINISHED
    return Exit.FOUND if result.violations else Exit.OK
