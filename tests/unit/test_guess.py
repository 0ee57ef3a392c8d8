"""The guess at a config's loader and modes, from its text."""

import pytest

from shapeguard.settings.guess import loaders_and_modes, prelude

NET_DICT = "use_tensorflow = True\nnetwork = {}\n"
ALL_MODES = ["train", "eval", "search"]
FRONTEND = "def get_model(): pass\n"


@pytest.mark.parametrize(
    "mention",
    [
        "x = 1  # not ported to get_model yet",
        '"""This has no\nget_model."""',
        "print('see get_model')",
        "x = '#'  # backend = 'torch'",
        'name = f"{__file__}: get_model"',
    ],
)
def test_comments_and_prose_do_not_make_a_net_dict_a_frontend_config(mention):
    assert loaders_and_modes(".py", f"{mention}\n{NET_DICT}", {}) == (("netdict",), ["train", "search"])


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        (FRONTEND + "def forward_step(): pass", {}, (("frontend",), ["eval", "train"])),
        (FRONTEND + "# train_step is to come\nforward_step = f", {}, (("frontend",), ["eval", "train"])),
        ("x = '#'; backend = 'torch'", {}, (("frontend",), ["train", "eval"])),
        ("from base import *", {}, (("frontend", "netdict"), ALL_MODES)),
        ("from base import *  # has the network", {}, (("netdict", "frontend"), ALL_MODES)),
        ("include base.config", {}, (("netdict", "frontend"), ALL_MODES)),
        ("include base.config", {"backend": "torch"}, (("frontend", "netdict"), ALL_MODES)),
        ("hidden_size = 3", {"backend": "torch"}, (("frontend", "netdict"), ALL_MODES)),
        ('{"network": {}}', {}, (("netdict",), ["train", "search"])),
    ],
)
def test_the_likeliest_loader_and_mode_come_first(text, overrides, expected):
    assert loaders_and_modes(".config", text, overrides) == expected


BOTH = "def get_model(): pass\ndef get_inputs(): pass\n"


@pytest.mark.parametrize(
    ("text", "loader"),
    [
        ("import torch\n" + BOTH, "torch_file"),
        ("from lib import get_inputs, get_model", "torch_file"),
        ("from torch import nn\nnetwork = nn.Tanh()\n" + BOTH, "torch_file"),
        ("import torch\ndef build(): pass", "torch_file"),
        ("from keras import layers\n" + BOTH, "keras_file"),
        ("import os\nos.environ['KERAS_BACKEND'] = 'torch'\nimport keras\n" + BOTH, "torch_file"),
        ("#!returnn.py\n" + BOTH, "frontend"),
        ("extern_data = {}\n" + BOTH, "frontend"),
        ("import torch\nfrom lib import extern_data, get_model", "frontend"),
        ("def get_inputs(): pass\nnum_outputs = 2\nnetwork = {}", "netdict"),
    ],
)
def test_a_model_file_is_told_from_a_config(text, loader, monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    assert loaders_and_modes(".py", text, {})[0][0] == loader


@pytest.mark.parametrize("end", ["import helper", "from . import x", "sys.path.append('lib')", "os.environ['A'] = f()"])
def test_a_prelude_ends_before_anything_that_the_files_folder_or_code_decides(end, tmp_path):
    (tmp_path / "helper.py").write_text("")
    start = "import os\nos.environ['KERAS_BACKEND'] = 'torch'\nfrom keras import layers"
    assert prelude(f'"""A model."""\n{start}\n{end}\nimport numpy', tmp_path) == start
