"""The renderer for each value of `--format`, for `diff` and `bisect`."""

from shapeguard.commands.bisect import Bisection
from shapeguard.commands.diff import Diff
from shapeguard.report.formats import github, html, json, junit, markdown, text
from shapeguard.report.overview import Digest


def render(form: str, result: Diff | Bisection, verbose: bool) -> str:
    if form == "json":
        return json.dump(json.diff(result) if isinstance(result, Diff) else json.bisection(result))
    if isinstance(result, Bisection) and form in ("text", "markdown"):
        return text.bisection(result, verbose) if form == "text" else markdown.bisection(result)
    if form == "text":
        return text.diff(Digest(result), verbose)
    return {"markdown": markdown.diff, "junit": junit.render, "github": github.render, "html": html.render}[form](
        Digest(result)
    )


def failed(form: str, message: str) -> str | None:
    """For the formats whose readers never see stderr."""
    renderers = {"junit": junit.failed, "github": github.failed, "html": html.failed}
    return renderers[form](message) if form in renderers else None
