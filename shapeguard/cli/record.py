from shapeguard.cli.shared import Configs, Exit, Format, FormatOption, Golden, Rev, open_session, print_tracebacks
from shapeguard.jobs import record as job
from shapeguard.jobs.session import Options
from shapeguard.report import json, text
from shapeguard.runner import Build


def record(
    options: Options, configs: Configs = None, rev: Rev = None, golden: Golden = None, form: FormatOption = Format.text
) -> int:
    """Build every case at one revision, and write its golden."""
    with open_session(options) as session:
        builds, folder = job.record(session, configs or [], rev, golden)
    print(json.dump(json.record(builds)) if form == "json" else text.record(builds, folder, options.verbose))
    return finish(builds, options)


def finish(builds: job.Builds, options: Options) -> int:
    if options.verbose:
        print_tracebacks((case.label, outcome) for case, outcome in builds.outcomes.items())
    finished = [outcome for outcome in builds.outcomes.values() if isinstance(outcome, Build)]
    if len(finished) < len(builds.outcomes):
        return Exit.UNFINISHED
    return Exit.FOUND if any(build.snapshot.failure for build in finished) else Exit.OK
