"""Guesses from a file's text, without running it, whether it is a config, and which loader and modes it has.

The probe hands a case whose loader was guessed wrongly to the right one, and that loader's modes are then tried too.
"""

import ast
import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path

from shapeguard.core.case import MODEL_FILE_LOADERS, MODES, Mode
from shapeguard.core.loaders import LOADERS

_SHEBANG = r"\A#!.*\b(c?rnn|returnn)\.py\b"
CONFIG_PATTERNS = {
    ".config": r"\A\s*(#!|\{)|^(network|hidden_size|include|num_outputs|extern_data|backend)\b",
    ".json": r'(?s)"network"\s*:.*"(extern_data|num_outputs)"|"(extern_data|num_outputs)".*"network"',
    ".py": "|".join([_SHEBANG, *dict.fromkeys(loader.file_pattern for loader in LOADERS.values())]),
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


def is_python(path: Path) -> bool:
    """Return whether RETURNN runs a config as Python. It reads the others as JSON or in its old line format."""
    return path.suffix == ".py" or read_text(path).lstrip().startswith("#!")


def looks_like_config(suffix: str, text: str) -> bool:
    return bool(re.search(CONFIG_PATTERNS[suffix], text, re.MULTILINE))


def loaders_and_modes(suffix: str, text: str, overrides: Mapping[str, object]) -> tuple[tuple[str, ...], list[Mode]]:
    """Return the loaders that may apply and their default modes, each likeliest first."""
    # Comments and prose can mention any name, so of the strings only single words are kept.
    code = re.sub(rf"""(?P<word>"\w+"|'\w+')|{COMMENT_OR_STRING}""", r"\g<word>", text, flags=re.DOTALL)
    may_be_model = suffix == ".py" and not re.match(_SHEBANG, text)
    possible = (name for name in LOADERS if may_be_model or name not in MODEL_FILE_LOADERS)
    found = next((name for name in possible if re.search(LOADERS[name].code_pattern, code, re.MULTILINE)), None)
    backend = [os.environ.get("KERAS_BACKEND"), *re.findall(r"""KERAS_BACKEND\W+(\w+)""", code)][-1]
    is_keras_on_torch = found == "keras_file" and backend == "torch" and not re.search("tensorflow|tf_keras", code)
    # A file that does not name PyTorch may run in an environment without it.
    if is_keras_on_torch or (found == "torch_file" and "torch" not in code):
        return MODEL_FILE_LOADERS, ["train"]
    asks_for_torch = overrides.get("backend") == "torch"
    if found and not (found == "netdict" and asks_for_torch):
        modes = LOADERS[found].default_modes
        return (found,), sorted(modes, key=lambda mode: modes[mode] not in code)
    # A file that imports all its settings is most often the frontend's, unless even its comments speak of a network.
    imports_all = re.search(r"^from \S+ import \*", code, re.MULTILINE)
    is_frontend = asks_for_torch or (imports_all and not re.search(LOADERS["netdict"].code_pattern, text))
    return ("frontend", "netdict") if is_frontend else ("netdict", "frontend"), list(MODES)


def prelude(text: str, folder: Path) -> str:
    """Return the imports and settings of variables that a model file starts with, up to one of a module beside it."""

    def belongs(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            names = (
                [statement.module or ""]
                if isinstance(statement, ast.ImportFrom)
                else [item.name for item in statement.names]
            )
            return not any(
                any(folder.glob(f"{name.partition('.')[0] or '*'}{end}")) for name in names for end in ("", ".*")
            )
        return bool(re.fullmatch(r"os\.environ(\['\w+'\] = |\.setdefault\('\w+', )'[^']*'\)?", ast.unparse(statement)))

    try:
        module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ""
    statements = module.body[ast.get_docstring(module) is not None :]
    return "\n".join(map(ast.unparse, itertools.takewhile(belongs, statements)))
