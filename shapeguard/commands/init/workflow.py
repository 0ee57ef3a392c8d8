"""Writes the text of the workflow with which GitHub runs the nightly job on a project's settings."""

import json
import os
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

from shapeguard.commands.init.survey import Survey, repository_top
from shapeguard.commands.session import Session
from shapeguard.core.loaders import LOADERS
from shapeguard.core.revision import RETURNN, UPSTREAM
from shapeguard.core.setup import Workflow
from shapeguard.revisions.distributions import distribution_name, installed_in
from shapeguard.revisions.hosts import home_page

_GITHUB = "https://github.com/"
_TEXT = """\
name: shapeguard
on:
  schedule: [{{cron: "17 3 * * *"}}]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  guard:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
        with: {{fetch-depth: {depth}}}
      - uses: {action}@main
"""


def workflow_for(session: Session, survey: Survey) -> Workflow:
    folder, options = session.project.folder, session.options
    top = repository_top(folder)
    clones = [clone for clone in session.sources.clones.values() if clone]
    inputs = {"working-directory": os.path.relpath(folder, top)} if folder != top else {}
    outside = [str(options.python)] if options.python else []
    if [clone.package for clone in clones] == [RETURNN] and clones[0].top != top:
        # The action has a clone of its own.
        inputs |= {} if clones[0].home_page in (None, UPSTREAM) else {"arguments": f"--upstream={clones[0].home_page}"}
    elif clones:
        inputs["repo"] = "\n".join(os.path.relpath(clone.top, folder) for clone in clones)
        outside += (os.path.relpath(clone.top, folder) for clone in clones if clone.top != top)
    if options.returnn and not options.returnn.startswith("pypi:"):
        outside.append(options.returnn)
    elif survey.has_configs and not options.returnn and RETURNN not in session.sources.clones:
        outside.append("the installed RETURNN")
    packages, local = _to_install(session, survey)
    inputs |= {"install": "\n".join(packages)} if packages else {}
    outside += local
    action = _own_repository()
    text = _TEXT.format(depth=0 if "repo" in inputs else 1, action=action or "OWNER/shapeguard")
    # GitHub evaluates `${{` in any string. JSON's strings are valid in YAML.
    inputs = {key: value.replace("${{", "${{ '${{' }}") for key, value in inputs.items()}
    lines = [f"          {key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in inputs.items()]
    file = Path(os.path.relpath(top / ".github/workflows/shapeguard.yml"))
    if lines:
        text += "        with:\n" + "".join(lines)
    return Workflow(file, text, outside, action is None)


def _to_install(session: Session, survey: Survey) -> tuple[list[str], list[str]]:
    """Return pins for what the files need and the action lacks, and the names of those that are from no index."""
    installed = installed_in(session.environment)
    tested = {distribution_name(name, session.environment) for name in (RETURNN, *session.sources.clones)}
    needed = [name for name in survey.distributions if name in installed and name not in tested]
    local = [name for name in needed if installed[name].read_text("direct_url.json")]
    has_torch = any(LOADERS[case.config.loaders[0]].framework == "torch" for case in survey.cases)
    pins = [f"{name}=={installed[name].version}" for name in needed if name not in local]
    return ["torch", *pins] if has_torch else pins, local


def _own_repository() -> str | None:
    """Return `OWNER/NAME` of the repository on GitHub that shapeguard was installed from."""
    source = json.loads(metadata.distribution("shapeguard").read_text("direct_url.json") or "{}").get("url", "")
    home = home_page({"remote.origin.url": unquote(source)}, Path()) or ""
    return home.removeprefix(_GITHUB) if home.startswith(_GITHUB) else None
