"""What the host knows of the probe's frameworks and loaders: one row for each, under the name of its module."""

from collections.abc import Mapping
from typing import NamedTuple

from shapeguard.core.case import Mode

FRAMEWORKS = {"tensorflow": "tensorflow tf-keras dm-tree", "torch": "torch dm-tree"}
"""For each framework, the distributions that a user needs to install."""


class LoaderInfo(NamedTuple):
    framework: str
    """The one that its server imports. It is empty if the file chooses."""
    default_modes: Mapping[Mode, str]
    """Each with a word whose presence in a file suggests that the file has this mode."""
    code_pattern: str
    """A regex that suggests this loader if it matches a file's code."""
    file_pattern: str
    """A regex that a Python file in a folder has to match in order to be loaded."""


_BOTH_FUNCTIONS = r"\A(?=(?s:.*)^(def |from .*\b|)get_model\b)(?=(?s:.*)^(def |from .*\b|)get_inputs\b)"
_SIGN_OF_CONFIG = (
    r"\b(extern_data|num_outputs|forward_step|returnn|use_tensorflow|get_network)\b"
    r"|import \*|^(network|backend|def train_step)\b"
)
_SIGN_OF_MODEL = r"^(def get_model\(\)|def get_inputs\b|(from|import) (torch|keras|tf_keras)\b)"
# A file that lacks one of the functions is told so, unless it may be a config.
_MODEL_FILE = (
    rf"({_BOTH_FUNCTIONS}(?!(?s:.*)^extern_data\b)|\A(?!(?s:.*)({_SIGN_OF_CONFIG}))(?=(?s:.*){_SIGN_OF_MODEL}))"
)

LOADERS = {
    "keras_file": LoaderInfo(
        "", {"train": ""}, _MODEL_FILE + r"(?s:.*)^\s*(from|import) .*(keras|tensorflow)", _BOTH_FUNCTIONS
    ),
    "torch_file": LoaderInfo("torch", {"train": ""}, _MODEL_FILE, _BOTH_FUNCTIONS),
    "frontend": LoaderInfo(
        "torch",
        {"train": "train_step", "eval": "forward_step"},
        r"""\bget_model\b|\bbackend["']?\s*[=:]\s*["']torch""",
        r"\A(?=(?s:.*)^(extern_data|backend)\b)(?s:.*)\bget_model\b",
    ),
    "netdict": LoaderInfo(
        "tensorflow",
        {"train": "", "search": ""},
        r"\b(network|get_network|hidden_size|use_tensorflow)\b",
        r"\A(?=(?s:.*)^(extern_data|num_outputs|use_tensorflow)\b)(?s:.*)\b(network|get_network)\b"
        r"|\A(?=(?s:.*)^from \S+ import \*)(?s:.*)^network\b",
    ),
}
"""The first loader whose code pattern matches is tried first."""


def install_command(executable: str, framework: str) -> str:
    return f"{executable} -m pip install {FRAMEWORKS[framework]}"
