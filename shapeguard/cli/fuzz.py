from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shapeguard.cli import shared
from shapeguard.cli.shared import Format
from shapeguard.core.errors import Exit, UsageError
from shapeguard.settings.options import DEFAULT_EXAMPLES, Options


def fuzz(
    options: Options,
    good: Annotated[str, Argument(metavar="GOOD", help="A git revision, a date or pypi:VERSION.")],
    bad: Annotated[str, Argument(metavar="BAD", help="The same, or worktree.")],
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same networks.")] = 0,
    examples: Annotated[
        int | None,
        Option(min=1, metavar="N", help=f"Networks to try. Default: {DEFAULT_EXAMPLES}, without --time."),
    ] = None,
    seconds: Annotated[float | None, Option("--time", min=1, max=1e7, metavar="S", help="Seconds to search.")] = None,
    layer_class: Annotated[list[str] | None, Option(metavar="CLASS", help="Aim at this class; repeatable.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the configs that show changes.")] = Path("fuzz"),
    strict: shared.Strict = None,
    form: shared.FormatOption = Format.text,
) -> int:
    """Generate small networks, and write a minimal config for each change between two revisions."""
    from shapeguard.cli import running
    from shapeguard.commands import fuzz as job
    from shapeguard.report.formats import json
    from shapeguard.report.formats.text import laws

    if options.modes or options.epoch:
        raise UsageError("fuzz chooses each network's mode, and they have no epochs. Leave out --mode and --epoch.")
    with running.open_session(options) as session:
        ends = session.resolver.resolve(good), session.resolver.resolve(bad)
        result = job.fuzz(
            session,
            *ends,
            session.selection(strict),
            out,
            seed=seed,
            examples=examples,
            seconds=seconds,
            layer_classes=layer_class or (),
        )
    print(json.dump(json.fuzz(result)) if form == "json" else laws.fuzz(result, options.verbose))
    if any(item.status == "unfinished" for item in result.comparisons):
        return Exit.UNFINISHED
    return Exit.FOUND if result.finds else Exit.OK if result.built else Exit.UNFINISHED
