"""Edits are written into a config's text, and do to its network what they say."""

import copy
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nets import commit
from results import NASTY

from shapeguard import report
from shapeguard.core.edits import ArgumentEdit, NewLayer, OptionEdit, SettingEdit, combined
from shapeguard.core.errors import UsageError
from shapeguard.core.fix import Fix
from shapeguard.fix.drafts import Drafter
from shapeguard.fix.evidence import Evidence
from shapeguard.fix.source import ConfigSource
from shapeguard.probe.protocol.inventory import SITE_MARKER, Inventory, WrittenLayer, as_source


class Marked(str):
    pass


def marked(value, site):
    value = Marked(value)
    value.site = site
    return value


def loaded(text):
    settings = {SITE_MARKER: marked}
    exec(text, settings)
    return settings


def evidence(text):
    settings = loaded(text)
    networks = [settings["get_network"](epoch=1) if "get_network" in settings else settings.get("network", {})]
    if "pretrain" in settings:
        networks.append(settings["pretrain"]["construction_algo"](idx=0, net_dict=copy.deepcopy(networks[0])))
    inventories = []
    for network in networks:
        layers = []
        for name, layer in network.items():
            options = {key: as_source(value) for key, value in layer.items()}
            site = getattr(layer["class"], "site", None)
            layers.append(WrittenLayer(name, (name,), site, options, is_constructed=True))
        values = {key: "..." if isinstance(value, dict) else as_source(value) for key, value in settings.items()}
        inventories.append(Inventory(settings=values, layers=layers, has_pretrain_callback="pretrain" in settings))
    return Evidence(inventories)


def drafter_of(text):
    source = ConfigSource("a.config", text.encode())
    return Drafter(source, evidence(source.marked))


def edited(text, *edits):
    drafter = drafter_of(text)
    drafter.moves_overwritten(edits, evidence(drafter.text(edits)))
    return drafter.text(edits)


def option(layer, key, old, new):
    return OptionEdit(layer, (layer,), "c", tuple(key.split(".")), None if old is None else repr(old), repr(new))


ADD = option("a", "from", None, ["data"])


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        ('{"class": "c"}', ADD, '{"class": "c", "from": ["data"]}'),
        ("{ 'class' : ('c'), }", ADD, "{ 'class' : ('c'), 'from': ['data'], }"),
        ('{\n  "class": "c",  # é\n}', ADD, '{\n  "class": "c",  # é\n  "from": ["data"],\n}'),
        ('{"class": "c", "ü": 0,\n\t"n": 1}', ADD, '{"class": "c", "ü": 0,\n\t"n": 1,\n\t"from": ["data"]}'),
        ('{"class": "c", **dict(n=1)}', ADD, '{"class": "c", "from": ["data"], **dict(n=1)}'),
        ('{"class": "c", "d": (-1, 2 * 2)}', option("a", "d", (-1, 4), (9, 4)), '{"class": "c", "d": (9, 2 * 2)}'),
        ('{"class": "c", "d": ("s")}', option("a", "d", "s", ["T", "F"]), '{"class": "c", "d": ["T", "F"]}'),
        ('{"class": "c", "o": {}}', option("a", "o.z", None, False), '{"class": "c", "o": {"z": False}}'),
        ('{"class": "c"}', option("a", "n", None, "it's"), '{"class": "c", "n": "it\'s"}'),
        ('{"class": "c"}', NewLayer("b", ("b",), ("a",), "{'class': 'd'}"), '{"class": "c"}, "b": {"class": "d"}'),
    ],
)
def test_an_edit_goes_where_the_layer_is_written_and_in_its_style(before, edit, after):
    config = "network = {{{}: {}}}\n"
    name = "'a'" if "'" in before else '"a"'
    assert edited(config.format(name, before), edit) == config.format(name, after)


LOOP = 'network = {}\nfor name in "ab":\n    network[name] = {"class": "c", "n": name}\n'


def test_a_loop_is_edited_if_all_its_layers_need_the_same():
    assert edited(LOOP, ADD, replace(ADD, path=("b",))) == LOOP.replace("name}", 'name, "from": ["data"]}')


@pytest.mark.parametrize(
    "text",
    [
        LOOP,
        'def layer(**more):\n    return {"class": "c", **more}\nnetwork = {"a": layer(), "b": layer(n=1)}\n',
        'network = {"a": dict([("class", "c")])}',
        'keep_model = {"class": "c"}\nnetwork = {"a": dict.fromkeys(["class"], keep_model["class"])}\n',
        'def get_network(epoch):\n    return {name: {"class": "c"} for name in "ab"}\n',
    ],
)
def test_a_block_patches_a_layer_that_has_no_place_of_its_own(text):
    fixed = edited(text, ADD)
    assert fixed.startswith(text)
    layers = evidence(fixed).layers
    assert {layer.name for layer in layers if "from" in layer.options} == {"a"}


def test_the_block_holds_for_the_layers_that_a_stage_of_pretraining_writes():
    text = (
        'network = {"a": {"class": "c", "axes": "static"}}\n'
        "def grow(idx, net_dict):\n"
        '    net_dict["a"]["axes"] = "static"\n'
        "    return net_dict if idx == 0 else None\n"
        'pretrain = {"construction_algo": grow}\n'
    )
    fixed = edited(text, option("a", "axes", "static", ["F"]))
    assert [layer.options["axes"] for layer in evidence(fixed).layers] == ["['F', ]"] * 2
    assert loaded(fixed)["pretrain"]["construction_algo"](idx=1, net_dict={"a": {}}) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("adam = True  # why\n", 'optimizer = {"class": "adam"}  # why\n'),
        ("optimizer = None\nadam = True\n", 'optimizer = {"class": "adam"}\nadam = True\n'),
        ("adam = True\nrate = adam and 1\n", None),
        ("if True:\n    adam = True", None),
    ],
)
def test_a_setting_replaces_another_only_if_nothing_else_uses_that(before, after):
    fixed = edited(before, SettingEdit("optimizer", "{'class': 'adam'}", "adam"))
    assert fixed == after if after else fixed.startswith(before)
    assert loaded(fixed)["optimizer"] == {"class": "adam"}


def test_the_block_spares_another_class_of_that_name_and_a_task_without_pretraining():
    text = (
        'network = {"a": dict([("class", "c")])}\n'
        'pretrain = {"construction_algo": lambda idx, net_dict: {"a": {"class": "d"}}} if TRAINS else None\n'
    )
    fixed = edited(text.replace("TRAINS", "True"), ADD)
    assert ["from" in layer.options for layer in evidence(fixed).layers] == [True, False]
    assert loaded(fixed.replace("True", "False"))["pretrain"] is None


def test_a_long_expression_is_read():
    assert "from" in edited('network = {"a": {"class": "c"}}\nwords = (' + '"w" ' * 1000 + ")\n", ADD)


def test_a_setting_that_later_code_overrides_is_set_at_the_end():
    fixed = edited("behavior_version = 1\nglobals().update(behavior_version=2)\n", SettingEdit("behavior_version", "9"))
    assert loaded(fixed)["behavior_version"] == 9


@pytest.mark.parametrize(
    ("before", "line", "after"),
    [
        (
            "def f():\n    g(rf.Net(\n        1,\n    ))\n",
            2,
            "def f():\n    g(rf.Net(\n        1,\n        a=2,\n    ))\n",
        ),
        ("f = lambda: Alias()\n", 1, "f = lambda: Alias(a=2)\n"),
        ("f = lambda: rf.build_dict(x.Net, b=1)\n", None, "f = lambda: rf.build_dict(x.Net, b=1, a=2)\n"),
        ('model = {"class": "rf.Net"}\n', None, 'model = {"class": "rf.Net", "a": 2}\n'),
        ("f = lambda: Net(a=None)\n", 1, "f = lambda: Net(a=2)\n"),
        ("f = lambda: isinstance(Net, type)\n", None, None),
    ],
)
def test_an_argument_is_passed_where_the_config_calls_or_hands_on_the_function(before, line, after):
    edit, drafter = ArgumentEdit("Net", "a", "2", "file", line or 7, bool(line)), drafter_of(before)
    assert (drafter.can_write(edit), drafter.text((edit,))) == (bool(after), after or before)


def test_the_lines_of_a_draft_lead_back_to_those_of_the_original():
    text = 'network = {"a": {\n  "class": "c",\n}}\nlast = 1\n'
    assert list(map(drafter_of(text).original_lines((ADD,)), range(1, 6))) == [1, 2, 2, 3, 4]


def test_a_second_edit_of_an_option_applies_to_the_original():
    assert combined((option("a", "n", None, -1),), [option("a", "n", -1, "F")]) == (option("a", "n", None, "F"),)


FILLERS = st.lists(
    st.sampled_from(
        ["", "  ", "# é\t", "x = 1 ;y = (2 )", "\f", "try: 1\nexcept OSError : 2", "z = \\\n 3", '"""a\nb"""']
    ),
    max_size=3,
)


@given(FILLERS, FILLERS, st.sampled_from(["\n", "\r\n"]), st.sampled_from(["", "\ufeff"]), st.booleans())
def test_all_other_bytes_stay(above, below, newline, bom, ends_its_line):
    lines = ["#!rnn.py", *above, 'network = {"a": {', '    "class": "c",', "}}", *below]
    text = ("\n".join(lines) + "\n" * ends_its_line).replace("\n", newline)
    source = ConfigSource("a.config", (bom + text).encode())
    fixed = source.file(Drafter(source, evidence(source.marked)).text((ADD, SettingEdit("behavior_version", "1"))))
    added = f'    "from": ["data"],{newline}'
    assert added in fixed and fixed.replace(added, "").startswith(bom + text)
    assert fixed.endswith(f"{newline}behavior_version = 1{newline}") and fixed.count("\n") == fixed.count(newline)


@pytest.mark.parametrize(("content", "cause"), [(b"x = 1\ny = (", "line 2"), ("# é".encode("latin-1"), "UTF-8")])
def test_a_file_that_cannot_be_parsed_is_refused(content, cause):
    with pytest.raises(UsageError, match=cause):
        ConfigSource("a.config", content)


@pytest.mark.parametrize("original", ["a\nb\n", "a\r\nb\r\n", "\ufeffa\n\tb", "a \u2028 \nb\n"])
def test_patch_applies_the_whole_report(original, tmp_path):
    (tmp_path / "my ü.config").write_bytes(original.encode())
    result = Fix("my ü.config", commit("a"), commit("b"), original, original.replace("b", "c"), (ADD,))
    printed = report.render("text", "fix", result) + "\n"
    subprocess.run(["git", "apply", "-p0"], input=printed.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "my ü.config").read_bytes() == result.text.encode()


def test_a_hostile_config_stays_text_in_the_report():
    result = Fix(NASTY, commit("a"), commit("b"), "", NASTY, (replace(ADD, layer=NASTY, reason="why"),))
    printed = report.render("text", "fix", result)
    assert not {"\x1b", "\0"} & set(printed) and "##[" not in printed
    assert not any(line.lstrip().startswith("::") for line in printed.splitlines())
