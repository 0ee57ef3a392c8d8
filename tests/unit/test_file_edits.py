"""Generated modules are edited at random and run. Python itself says whether an edit has mattered."""

import functools
import itertools
import random
import sys
import textwrap
from types import CodeType

import pytest

from shapeguard.probe.server import splicing
from shapeguard.probe.tracking import coverage, footprint
from shapeguard.revisions.contents import Contents, blob_name
from shapeguard.runner.reuse import file_edit
from shapeguard.runner.reuse.revision_edit import RevisionEdit

PYTHON = 3, 11
SIMPLE = [
    *["log.append({n})"] * 6,
    *("x += {n}", "y = {n}", "log.append(y)", "log.append(SIZE)", "SIZE = {n}", "return {n}", "raise KeyError({n})"),
    *("yield {n}", "global y", "import os as y", "del x", "helper(x)", "log.append(Box().size)", "Box().fill(x)"),
    *("log.append([SIZE for SIZE in (1,)])", "log.append(len('abc'))", "log.append(\n  {n}\n)", "pass  # {n}", "'{n}'"),
]
COMPOUND = [
    *["if x > {n}:\n{a}", "if x > {n}:\n{a}\nelse:\n{b}", "if x < {n}:\n{a}\n\nelif x:\n{b}"] * 2,
    *("for _ in range(x):\n{a}", "while x > 5:\n{a}\n    break\nelse:\n{b}", "if x > {n}: return"),
    *("try:\n{a}\nexcept KeyError:\n{b}", "try:\n{a}\nexcept Error:\n{b}", "try:\n{a}\nfinally:\n{b}"),
    *(
        "def inner(x=SIZE):\n{a}\nif x == {n}:\n    inner()",
        "class Local:\n    y = {n}\n    def idle(x):\n        pass",
    ),
    "match x:\n  case {n}:\n{a}\n  case _:\n{b}",
]
DEFINITIONS = [
    *("SIZE = {n}", "OTHER = {n}", "y = {n}", "Error = KeyError", "len = {n}", "log.append({n})", "import os"),
    *("def helper(x):\n{a}", "def helper(x, z={n}):\n{a}", "def idle(x):\n{a}", "def idle(x, z=SIZE):\n{a}"),
]
MEMBERS = ["size = {n}", "other = {n}", "def fill(self, x):\n{a}", "@property\ndef size(self, x=1):\n{a}", "'{n}'"]
MEMBERS += ["def spare(self, x):\n{a}", "def __init__(self, x=0):\n{a}", "@staticmethod\n\ndef fill(x):\n{a}"]


def module(seed, edited):
    """Each statement draws from a generator of its own, so that the one with the number `edited` can differ alone."""
    counter = itertools.count()

    def block(key, kinds, length, gap="\n"):
        parts = []
        for index in range(length):
            own = f"{key}.{index}"
            change = random.Random(edited).choice(["replace", "insert", "remove"]) if next(counter) == edited else None
            keys = {None: [own], "replace": [own + "'"], "insert": [own, own + "'"], "remove": []}[change]
            parts += (statement(item, kinds) for item in keys)
        return gap.join(parts) or "pass"

    def statement(key, kinds):
        draw = random.Random(key)
        template, inner = draw.choice(kinds), SIMPLE + COMPOUND * (key.count(".") < 4)
        blocks = {name: block(key + name, inner, draw.randint(1, 3)) for name in "ab" if f"{{{name}}}" in template}
        return template.format(n=draw.randint(0, 3), **{k: textwrap.indent(v, "    ") for k, v in blocks.items()})

    members = textwrap.indent(block(f"{seed}m", MEMBERS, 4, "\n\n"), "    ")
    definitions, main = block(f"{seed}d", DEFINITIONS, 5, "\n\n"), statement(f"{seed}.", ["def main(x):\n{a}\n{b}"])
    return f"SIZE = 1\n\nclass Box:\n{members}\n\n{definitions}\n\n{main}\n".encode()


def run(source, argument, earlier):
    """Return what a module does, its coverage and its footprint, or None if it cannot be imported."""
    log, path = [], "/package/a.py"
    coverage._ran.clear()
    footprint._signatures.clear()
    coverage.note_import(source, path)
    try:
        exec(splicing.compiled(source, path, earlier)[0], names := {"log": log})
    except Exception:
        return None
    try:
        log.append(type(names["main"](argument)))
    except Exception as error:
        footprint.note_error(error)
        log.append(type(error))
    return [repr(item)[:10] for item in log], coverage.within("/package"), footprint.of_build()


def contents(source):
    return Contents({"a.py": blob_name(source)}, lambda path: source)


def without_positions(code):
    """The positions of a class's or a module's own code include where each definition in it ends."""
    inner = tuple(without_positions(item) if isinstance(item, CodeType) else item for item in code.co_consts)
    return code.co_code, code.co_qualname, code.co_flags, list(code.co_lines()), code.co_names, inner


@functools.cache
def edited_modules():
    found = []
    for seed in range(50):
        old = module(seed, None)
        if run(old, 0, {}):
            news = (module(seed, edited) for edited in random.Random(seed).sample(range(50), 12))
            found += ((old, new, splicing.compiled(old, "a.py", {})[1]) for new in news if new != old)
    return found


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_run_to_which_an_edit_does_not_matter_goes_the_same_way(monkeypatch):
    # Another test may have started a process, after which a footprint is given up.
    monkeypatch.delitem(sys.modules, "multiprocessing.popen_spawn_posix", raising=False)
    verdicts = []
    for (old, new, functions), argument in itertools.product(edited_modules(), (0, 3)):
        edit, (result, lines, used) = RevisionEdit(contents(old), contents(new), PYTHON), run(old, argument, {})
        verdicts.append(edit.matters_to(lines, used))
        if not verdicts[-1]:
            assert (run(new, argument, functions) or ())[:2] == (result, edit.moved(lines)), (old + new).decode()
    assert len(verdicts) > 400 and 0.2 < sum(verdicts) / len(verdicts) < 0.6


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_file_compiles_to_the_same_code_with_the_functions_of_another_version():
    def compiled(source, functions):
        try:
            return without_positions(splicing.compiled(source, "a.py", functions)[0])
        except SyntaxError as error:
            return str(error)

    for old, new, functions in edited_modules()[::3]:
        quoted = b'TEXT = """\n%b"""\n' % old
        for source in (new, new.replace(b"\n", b"\r\n"), quoted + new, old.replace(b"Box:", b"Crate:")):
            assert compiled(source, functions) == compiled(source, {})
    assert sum(map(len, (functions for _, _, functions in edited_modules()))) > 2 * len(edited_modules())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("class A:\n    x = lambda: 1\n", "class A:\n    x = lambda: 2\n"),
        ("@a\n\ndef idle():\n    pass\n", "@b\n\ndef idle():\n    pass\n"),
        ("x = 1\n@a\n\ndef idle(x):\n    pass\n", "x = 1\n@a\n\ndef idle(y):\n    pass\n"),
        ("def idle(x):\n    pass\n", "def idle(x: Undefined):\n    pass\n"),
        ("def idle(x):\n    pass\n", "def idle(x=effect()):\n    pass\n"),
        ("def idle(x):\n    yield\n", "def idle(x, y):\n    yield\n"),
        ("def idle():\n    pass\n", "def idle():\n    nonlocal x\n"),
        ("def idle():\n    pass\n", "def idle():\n    match 1:\n        case _: pass\n"),
        ("x = 1\n", "x = 1\n\nclass New(Base):\n    pass\n"),
        ("x = 1\n", "x = 1\nimport missing\n"),
        ("class A:\n    x = 1\n", "class A:\n    x = 1\n\n    def __len__(self):\n        return 0\n"),
        ("@dataclass\nclass A:\n    x: int\n", "@dataclass\nclass A:\n    x: int\n    y: int = 0\n"),
        ("x = 1\n\ndef f():\n    pass\n\ny = f()\n", "x = 1\ny = f()\n\ndef f():\n    pass\n"),
        ("# coding: latin-1\n\ndef f():\n    'ä'\n", "# coding: utf-8\n\ndef f():\n    'ä'\n"),
    ],
)
def test_an_edit_that_can_take_effect_on_import_matters_to_every_build(old, new):
    assert file_edit.between(old.encode(), new.encode(), (3, 8)).lines & file_edit.ON_IMPORT


@pytest.mark.parametrize("above", ["\n", "", "\n# Why\n", "x = 1\n", "\n# Why\n@a\n", "x = (\n    1\n)\n"])
def test_a_method_belongs_to_its_own_class_whatever_stands_above_that(above):
    old = above.join(
        f"class {name}:\n    x = 1\n\n    def {method}(self):\n        pass\n" for name, method in ("Af", "Bg")
    )
    assert file_edit.between(old.encode(), old.replace("g(self)", "g(self, x)").encode(), PYTHON).signatures == {"B.g"}
