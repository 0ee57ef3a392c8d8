"""Guesses from a file's text, without running it, whether it is a config, and which loader and modes it has.

A wrong loader costs only time: the probe hands the case to the right one, which reports the config's real modes.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from shapeguard.core.case import Mode
from shapeguard.core.loaders import LOADERS

CONFIG_PATTERNS = {
    ".config": r"\A\s*(#!|\{)|^(network|hidden_size|include|num_outputs|extern_data|backend)\b",
    ".json": r'(?s)"network"\s*:.*"(extern_data|num_outputs)"|"(extern_data|num_outputs)".*"network"',
    ".py": "|".join([r"\A#!.*\b(c?rnn|returnn)\.py\b", *(loader.file_pattern for loader in LOADERS.values())]),
}
"""For each suffix, what a file in a folder has to match in order to be loaded. Loading a file runs it."""
COMMENT_OR_STRING = (
    r"""\#[^\r\n]*|\"\"\"(?:[^"\\]++|\\.|"(?!""))*+\"\"\"|'''(?:[^'\\]++|\\.|'(?!''))*+'''"""
    r"""|"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
)
"""A regex for these tokens of Python, for use with `re.DOTALL`. It also works on a file that does not parse."""


def read_text(path: Path) -> str:
    # Without its NULs UTF-16 reads as text, so that such a config gets an error and is not passed over.
    return path.read_text(encoding="utf-8-sig", errors="ignore").replace("\0", "")


def looks_like_config(suffix: str, text: str) -> bool:
    return bool(re.search(CONFIG_PATTERNS[suffix], text, re.MULTILINE))


def loaders_and_modes(text: str, overrides: Mapping[str, object]) -> tuple[tuple[str, ...], list[Mode]]:
    """Return the likely loaders and the default modes of the first of them, each likeliest first."""
    # Comments and prose can mention any name, so of the strings only single words are kept.
    code = re.sub(rf"""(?P<word>"\w+"|'\w+')|{COMMENT_OR_STRING}""", r"\g<word>", text, flags=re.DOTALL)
    loaders = tuple(name for name, loader in LOADERS.items() if re.search(loader.code_pattern, code, re.MULTILINE))[:1]
    if not loaders:
        # A file that imports all its settings is most often the frontend's.
        is_frontend = re.search(r"^from \S+ import \*", code, re.MULTILINE) or overrides.get("backend") == "torch"
        loaders = ("frontend", "netdict") if is_frontend else ("netdict", "frontend")
    modes = LOADERS[loaders[0]].default_modes
    return loaders, sorted(modes, key=lambda mode: modes[mode] not in code)
