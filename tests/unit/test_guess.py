"""The guess at a config's loader and modes, from its text."""

import pytest

from shapeguard.settings.guess import loaders_and_modes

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
    assert loaders_and_modes(f"{mention}\n{NET_DICT}", {}) == (("netdict",), ["train", "search"])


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
    assert loaders_and_modes(text, overrides) == expected
