"""The help of a command: its options in groups by their purpose, and then examples."""

from collections import defaultdict
from typing import Any

from typer.core import TyperArgument, TyperCommand

_OWN = "Options"
# An option that no group lists is one of the command's own.
GROUPS = {
    "Revisions": ("base", "rev", "repo", "package", "returnn", "python"),
    "What is built and run": (
        *("modes", "overrides", "base_overrides", "base_config", "epoch", "step"),
        *("values", "checkpoint", "inputs"),
    ),
    "What counts as a change": ("strict", "impact", "layer", "kind", "rtol", "atol"),
    "Speed and limits": ("jobs", "timeout", "memory", "reuse", "shard", "scheduler"),
    "Output": ("form", "report", "verbose", "help"),
}
# Of the options that commands share, those that one has no use for.
_UNUSED = {
    "init": ("shard",),
    "fix": ("shard",),
    "check": ("checkpoint", "inputs"),
    "fuzz": ("shard", "modes", "epoch", "checkpoint", "inputs"),
}
_OLD = "pypi:1.20210915.123050"
EXAMPLES = {
    "init": {
        "Set up the folder that holds your configs or model files": "",
        "Record at the commit that you train with": "configs --repo ../returnn --rev 6f7f622 --workflow",
    },
    "record": {
        "Record a folder of configs, with their numbers": "configs --repo ../returnn --values",
        "Record a model at a release of its library": "model.py --package transformers --rev pypi:4.44.0",
    },
    "diff": {
        "Is my model the same on the newest RETURNN?": f"my.config --base {_OLD} --rev pypi:latest --values",
        "What does my uncommitted patch change?": "builtin:models --repo ../returnn --base HEAD",
        "What has changed since the goldens, and through which commit?": "--rev origin/master --bisect --report out",
    },
    "bisect": {
        "Which commit did this?": "2021-09-15 2021-09-30 my.config --repo ../returnn",
        "Which release of a library did this?": "pypi:4.38.0 pypi:4.40.2 model.py --package transformers",
        "Was something changed and undone again?": "2021-09-15 2021-10-15 my.config --repo ../returnn --scan",
    },
    "upgrade": {"What would each newer behavior_version do?": "my.config --rev pypi:latest --values"},
    "fix": {
        "Print the edit that keeps the old model": f"my.config --base {_OLD} --rev pypi:latest",
        "Raise behavior_version in place": "my.config --rev pypi:latest --behavior-version latest --out my.config",
    },
    "show": {
        "List the layers": "my.config --rev pypi:latest",
        "Draw the network": "my.config --rev pypi:latest --format html > network.html",
    },
    "check": {"Does a layer depend on the layout of its input?": "my.config --rev pypi:latest --values"},
    "fuzz": {"What has changed that no config of mine shows?": "2021-09-15 2021-09-30 --repo ../returnn --time 300"},
}
"""For each command, a purpose with the words that follow the command's name."""


class Command(TyperCommand):
    # typer does not export the types of click's context and formatter.
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(str(item.metavar) for item in self.params if isinstance(item, TyperArgument)), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for item in self.get_params(ctx):
            if isinstance(item, TyperArgument):
                rows["Arguments"].append((str(item.metavar), item.help or ""))
            elif item.name not in _UNUSED.get(str(self.name), ()) and (record := item.get_help_record(ctx)):
                rows[next((title for title, names in GROUPS.items() if item.name in names), _OWN)].append(record)
        for title in filter(rows.get, ("Arguments", _OWN, *GROUPS)):
            with formatter.section(title):
                formatter.write_dl(rows[title], col_max=26)

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Examples"):
            for purpose, words in EXAMPLES[str(self.name)].items():
                # A command is not wrapped, so that it can be copied.
                formatter.write(f"  # {purpose}\n  {f'shapeguard {self.name} {words}'.strip()}\n")
