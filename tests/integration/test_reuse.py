"""Snapshots that are taken over from another revision."""

import contextlib
import itertools
import signal
import subprocess

import psutil
import pytest
from support import Library, statuses

from shapeguard.api import Guard, Progress
from shapeguard.commands.session import Session
from shapeguard.settings.options import Options

LIBRARY = '''"""A model."""
import contextlib, importlib.util, inspect, os, pkgutil, threading
import torch
from mlib import helper, hooks, indirect, listed
from mlib.starred import *

SIZE = 2
UNUSED = 2
TEMPLATE = """

def size():
    return IN_A_STRING
"""
FACTOR = helper.on_import()


def doubled(function):
    return lambda self: 2 * function(self)


def idle(x):
    """Do nothing."""
    return 1


def inspected(a):
    pass


def refusing():
    pass


def silently_refusing():
    pass


def in_thread(found):
    found.append(1)


class Plain:
    def get_one(self):
        return 1


class Counted:
    one = 1


class Base(Plain):
    def extra(self):
        return 0

    def size(self, more=0):
        def nested():
            return 1

        if more:
            return 100
        found = []
        exec(TEMPLATE.replace("IN_A_STRING", "helper.NAMED" + "_IN_A_STRING"), scope := {"helper": helper})
        with open(os.path.dirname(__file__) + "/size.txt") as file, open(helper.__file__[:-9] + "table.py") as table:
            found.append(int(file.read()) + len(table.read()))
        try:
            found.append(refusing(1) or 1)
        except TypeError:
            pass
        with contextlib.suppress(TypeError):
            found.append(silently_refusing(1) or 1)
        (thread := threading.Thread(target=in_thread, args=[found])).start()
        thread.join()
        found += [getattr(self, "get_" + name, int)() for name in ("one", "two")]
        found += [len(inspect.signature(inspected).parameters), len(vars(Counted)), len(listed.NAMES)]
        found += [bool(importlib.util.find_spec("mlib.optional")), len(list(pkgutil.iter_modules(hooks.__path__)))]
        found += [len(inspect.getsource(helper.quoted.function)), abs(-1), helper.constant.f.__code__.co_consts[-1]]
        found += indirect.sizes()
        return SIZE * FACTOR + more + nested() + self.extra() + scope["size"]() + sum(found)

    def never(self):
        return 1


class Derived(Base):
    kind = "derived"


class Neighbour:
    """Plain."""

    def unused(self):
        pass


# No empty line is above this class.
class Model(torch.nn.Module):
    """Not plain."""

    def forward(self, x):
        return x[..., :1].repeat(1, 1, Derived().size() + self.times)
'''
INDIRECT = """import dataclasses, operator, typing
from mlib import scripted, sizes as table


class Options(typing.NamedTuple):
    first: int = 1


class Settings:
    def __init_subclass__(cls):
        dataclasses.dataclass(cls)


class Sizes(Settings):
    width: int = 1


@typing.runtime_checkable
class Wide(typing.Protocol):
    def widening(self): ...


class Narrow:
    kept = 1


def sizes():
    found = [len(Options()), len(dataclasses.fields(Sizes)), isinstance(Narrow(), Wide), scripted.size()]
    return [*found, operator.attrgetter("sizes.BY" + "_PATH")(__import__("mlib"))]
"""
FILES = {
    "indirect.py": INDIRECT,
    "sizes.py": "BY_PATH = 1\nIN_SCRIPT = 1\n",
    "scripted.py": "import torch\nfrom . import sizes\n@torch.jit.script\ndef size(): return sizes.IN_SCRIPT\n",
    "__init__.py": "",
    "model.py": LIBRARY,
    "helper.py": "from . import constant, quoted\nNAMED_IN_A_STRING = 1\nTIMES = 1\ndef on_import():\n    return 1\n",
    "listed.py": "FIRST = 1\nNAMES = dir()\n",
    "quoted.py": "def function():\n    pass\n",
    "constant.py": "def f():\n    return 1\n",
    "starred.py": "FIRST = 1\n",
    "hooks/__init__.py": "",
    "table.py": "def unread():\n    return 1\n",
    "aside.py": "VALUE = 1\n",
    "size.txt": "1",
}
MODEL_FILE = """import torch
from mlib.helper import TIMES
from mlib.model import Model as get_model
get_model.times = TIMES
def get_inputs(): return (torch.ones(2, 3, 4),)
"""
MATTER = {
    "a default argument": ("model.py", "more=0", "more=1"),
    "a constant": ("model.py", "SIZE = 2", "SIZE = 3"),
    "a constant that only the config reads": ("helper.py", "TIMES = 1", "TIMES = 2"),
    "a constant that only a string reads": ("helper.py", "STRING = 1\n", "STRING = 2\n"),
    "a decorator": ("model.py", "    def size(self, m", "    @doubled\n    def size(self, m"),
    "an override": ("model.py", '    kind = "derived"', "    def extra(self):\n        return 1"),
    "a method that the framework calls": (
        "model.py",
        "    def forward",
        "    def _call_impl(self, x): return x\n\n    def forward",
    ),
    "a method with a computed name": ("model.py", "class Plain:\n", "class Plain:\n    def get_two(self): return 1\n"),
    "a constant with a computed path": ("sizes.py", "BY_PATH = 1", "BY_PATH = 2"),
    "a constant that only TorchScript reads": ("sizes.py", "IN_SCRIPT = 1", "IN_SCRIPT = 2"),
    "a field of a named tuple": ("indirect.py", "first: int = 1", "first: int = 1\n    brandnew: int = 1"),
    "a field that a base's hook finds": ("indirect.py", "width: int = 1", "width: int = 1\n    brandnew: int = 1"),
    "a method of a protocol": ("indirect.py", "kept = 1", "kept = 1\n    def widening(self): pass"),
    "a member of a class that is listed": ("model.py", "    one = 1", "    one = 1\n    brandnew = 1"),
    "a name in a module that is listed": ("listed.py", "FIRST", "BRANDNEW = 1\nFIRST"),
    "a name that hides a builtin": ("starred.py", "FIRST = 1", "def abs(x): return 5"),
    "a signature that is inspected": ("model.py", "inspected(a)", "inspected(a, b=1)"),
    "a signature that has refused a call": ("model.py", "def refusing()", "def refusing(a)"),
    "one whose error was suppressed": ("model.py", "def silently_refusing()", "def silently_refusing(a)"),
    "a file that is not Python": ("size.txt", "1", "2"),
    "a body that runs": ("model.py", "return 0", "return 1"),
    "a body that runs in a thread": ("model.py", "found.append(1)", "found.append(2)"),
    "a nested function": ("model.py", "nested():\n            return 1", "nested():\n            return 2"),
    "an idle branch that makes a name local": ("model.py", "return 100", "SIZE = 1"),
    "a function that runs on import": ("helper.py", "return 1", "return 2"),
    "a module that is read as text": ("table.py", "1", "11"),
    "a function whose source is read": ("quoted.py", "pass", "return"),
    "a function whose code is read": ("constant.py", "1", "2"),
    "a module that was looked for": ("optional.py", "", "VALUE = 1"),
    "a module in a folder that is listed": ("hooks/brandnew.py", "", "VALUE = 1"),
    "a syntax error in an idle function": ("model.py", '"""Do nothing."""', "nonlocal x"),
}
DO_NOT_MATTER = {
    "an idle function": ("model.py", 'nothing."""\n    return 1', 'nothing."""\n    return 2'),
    "an idle method": ("model.py", "never(self):\n        return 1", "never(self):\n        x = 2\n        return x"),
    "an idle branch": ("model.py", "return 100", "more += 1\n            return more"),
    "an idle signature": ("model.py", "idle(x)", "idle(x, y=None)"),
    "a docstring": ("model.py", "Do nothing.", "Do\n    little."),
    "a comment": ("model.py", "        thread.join()", "        # Why.\n        thread.join()"),
    "a constant that nothing reads": ("model.py", "UNUSED = 2", "UNUSED = 3"),
    "a new function": ("model.py", "def doubled", "def brandnew(x=1):\n    pass\n\n\ndef doubled"),
    "a new method": ("model.py", "    def never", "    def brandnew(self):\n        pass\n\n    def never"),
    "a module that is not imported": ("aside.py", "1", "2"),
    "a new module": ("brandnew.py", "", "VALUE = 1"),
    "a document": ("README.md", "", "Text"),
}


def test_a_snapshot_is_reused_only_where_a_build_gives_the_same(library):
    commits = {}
    for name, (edited, old, new) in {"start": ("size.txt", "1", "1"), **MATTER, **DO_NOT_MATTER}.items():
        assert FILES.get(edited, "").count(old) == 1, name
        library.git("rm", "-rq", "--ignore-unmatch", "mlib")
        files = {**FILES, edited: FILES.get(edited, "").replace(old, new)}
        library.write({f"mlib/{file}": text for file, text in files.items()})
        commits[name] = library.commit(name)
    config = library.path.parent / "net.py"
    config.write_text(MODEL_FILE)
    with contextlib.closing(Session(Options(repo=library.path, modes=["eval"]))) as session:
        runner, (case,) = session.runner, session.corpus([config]).cases
        revisions = {name: session.resolver.resolve(sha) for name, sha in commits.items()}
        start = runner.build([(revisions.pop("start"), [case])])[0][case]
        reused = {name: build for name, revision in revisions.items() if (build := runner.reuse.find(revision, case))}
        outcomes = runner.build([(revision, [case]) for revision in revisions.values()])
    built = {name: found[case] for name, found in zip(revisions, outcomes, strict=True)}
    assert start.snapshot.layers and not start.snapshot.failure
    same = {name for name, build in built.items() if getattr(build, "snapshot", None) == start.snapshot}
    assert reused.keys() == same == DO_NOT_MATTER.keys()
    assert all(build.coverage == built[name].coverage for name, build in reused.items())


def two_models(library):
    """Commit two models in one file, each with its config."""
    classes = "".join(
        f"\n\n{Library.MODEL.replace('Model', name).replace('SIZE', '2')}" for name in ("First", "Second")
    )
    library.write({"mlib/model.py": classes})
    library.commit("Start")
    configs = [library.config(name, f"from mlib.model import {name} as Model") for name in ("First", "Second")]

    def edit(first, second):
        parts = classes.split("4, 2")
        library.write({"mlib/model.py": f"{parts[0]}4, {first}{parts[1]}4, {second}{parts[2]}"})

    return configs, edit


def built_cases(result):
    return sum(int(line.split()[1]) for line in result.err.splitlines() if line.startswith("building"))


def test_diff_builds_only_the_cases_that_run_the_edits_of_the_working_tree(library, sg):
    configs, edit = two_models(library)
    arguments = *configs, *library.flags()
    assert built_cases(sg("diff", *arguments, "--base", "HEAD", "--rev", "HEAD")) == 2
    edit(3, 2)
    result = sg.json("diff", *arguments, "--base", "HEAD")
    assert (result.code, built_cases(result)) == (1, 1) and "1 case uses none of the edited code" in result.err
    in_full = sg.json("diff", *arguments, "--base", "HEAD", "--no-reuse")
    assert (built_cases(in_full), in_full.json) == (1, result.json)


def test_goldens_are_compared_with_reused_snapshots_and_never_written_from_them(library, tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(tmp_path / "cache"))
    configs, edit = two_models(library)
    built, progress = [], Progress()
    progress.start = lambda revisions, cases: built.append(cases)
    with Guard(Options(**library.options()), progress) as guard:
        guard.record(configs)
        edit(3, 2)
        assert statuses(guard.diff(configs)) == {"First": "changed", "Second": "same"}
        edit(3, 3)
        assert statuses(guard.diff(configs)) == {"First": "changed", "Second": "changed"}
        guard.record(configs)
    assert built == [2, 1, 1, 1]


def test_code_that_runs_in_another_process_is_built_again(library):
    how = "os.wait()[1] >> 8 if os.fork() else os._exit(size())"
    for size in (2, 3):
        config = library.model(how, before=f"import os\n\ndef size():\n    return {size}\n")
        library.commit(str(size))
    with Guard(Options(**library.options())) as guard:
        guard.show(config, rev="HEAD~")
        assert statuses(guard.diff([config], base="HEAD~")) == {"model": "changed"}


@pytest.mark.parametrize("how", ["functools.reduce(getattr, [NAME], sizes)", "getattr(*[sizes, NAME])"])
def test_a_constant_that_getattr_reaches_indirectly_is_built_again(library, how):
    config = library.model(how, before="import functools\nfrom mlib import sizes\nNAME = 'BRAND' + 'NEW'\n")
    library.write({"mlib/sizes.py": "BRANDNEW = 2"})
    library.commit("Start")
    with Guard(Options(**library.options())) as guard:
        guard.show(config, rev="HEAD")
        library.write({"mlib/sizes.py": "BRANDNEW = 3"})
        assert statuses(guard.diff([config], base="HEAD")) == {"model": "changed"}
    assert not [child for child in psutil.Process().children() if "cat-file" in child.cmdline()]


def test_watch_follows_edits_during_runs_and_after_one_that_does_not_finish(library, work):
    (first, _), _ = two_models(library)
    (helper := work / "helper.py").write_text("")
    first.write_text(first.read_text() + "import helper")
    with Guard(Options(**library.options())) as guard:
        results = guard.watch([first], base="HEAD")
        for text, status in [("x = 1", "same"), ("import os; os._exit(1)", "same"), ("raise KeyError", "unfinished")]:
            assert statuses(next(results)) == {"First": status}
            helper.write_text(text)
        assert statuses(next(results)) == {"First": "unbuildable"}
        (work / "shapeguard.toml").write_text("strict = true")
        assert not list(results)


def test_watch_compares_again_after_each_edit_and_outlasts_an_error(library, sg, work):
    (first, _), edit = two_models(library)
    (work / "helper.py").write_text("")
    first.write_text(first.read_text() + "import helper")
    process = sg.start("diff", first, *library.flags(), "--base", "HEAD", "--watch", stderr=subprocess.STDOUT)

    def next_result():
        return "".join(itertools.takewhile(lambda line: "waiting for an edit" not in line, process.stdout))

    try:
        assert "1 case is unchanged" in next_result()
        edit(3, 2)
        assert "1 case changed" in next_result()
        library.write({"mlib/__init__.py": "import absent"})
        assert "cannot be imported" in next_result()
        library.write({"mlib/__init__.py": ""})
        assert "building" not in (result := next_result()) and "1 case changed" in result
        (work / "helper.py").write_text("raise KeyError")
        assert "KeyError" in next_result()
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
