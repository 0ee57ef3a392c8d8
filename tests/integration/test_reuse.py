"""Snapshots that are taken over from another revision."""

import contextlib

from support import PINNED, Repo

from shapeguard.commands.session import Session
from shapeguard.settings.options import Options

LIBRARY = '''import os
import torch
from ourlib import helper

SIZE = 2
TEMPLATE = """

def size():
    return 1

def other():
    pass
"""
FACTOR = helper.on_import()


def doubled(function):
    return lambda self: 2 * function(self)


def idle():
    return 1


class Base(torch.nn.Module):
    def extra(self):
        return 0

    def size(self, more=0):
        def nested():
            return 1

        scope = {}
        exec(TEMPLATE, scope)
        with open(os.path.dirname(__file__) + "/size.txt") as file, open(helper.__file__[:-9] + "table.py") as table:
            read = int(file.read()) + len(table.read())
        return SIZE * FACTOR + more + nested() + self.extra() + scope["size"]() + read

    def never(self):
        return 1


class Model(Base):
    def forward(self, x):
        return x[..., :1].repeat(1, 1, self.size())
'''
FILES = {
    "__init__.py": "",
    "model.py": LIBRARY,
    "helper.py": "def on_import():\n    return 1\n",
    "table.py": "def unread():\n    return 1\n",
    "aside.py": "VALUE = 1\n",
    "size.txt": "1",
}
CONFIG = """#!returnn.py
from ourlib.model import Model
extern_data = {"data": {"dim": 6}}
def get_model(**_):
    return Model()
def forward_step(*, model, extern_data, **_):
    model(extern_data["data"].raw_tensor)
"""
MATTER = {
    "a default argument": ("model.py", "more=0", "more=1"),
    "a constant": ("model.py", "SIZE = 2", "SIZE = 3"),
    "a decorator": ("model.py", "    def size(self, m", "    @doubled\n    def size(self, m"),
    "an override": ("model.py", "(Base):\n", "(Base):\n    def extra(self):\n        return 1\n\n"),
    "a file that is not Python": ("size.txt", "1", "2"),
    "a body that runs": ("model.py", "return 0", "return 1"),
    "a nested function": ("model.py", "nested():\n            return 1", "nested():\n            return 2"),
    "code in a string": ("model.py", "size():\n    return 1", "size():\n    return 2"),
    "a function that runs on import": ("helper.py", "1", "2"),
    "a module that is read as text": ("table.py", "1", "11"),
    "a syntax error in an idle function": ("model.py", "idle():\n    return 1", "idle():\n    nonlocal x"),
}
DO_NOT_MATTER = {
    "an idle function": ("model.py", "idle():\n    return 1", "idle():\n    return 2"),
    "an idle method": ("model.py", "never(self):\n        return 1", "never(self):\n        x = 2\n        return x"),
    "a comment": ("model.py", "scope = {}", "scope = {}  # why"),
    "a module that is not imported": ("aside.py", "1", "2"),
}


def test_a_snapshot_is_reused_only_where_a_build_gives_the_same(work, shared, monkeypatch):
    monkeypatch.chdir(work)
    monkeypatch.setenv("SHAPEGUARD_CACHE", str(shared / "cache"))
    repo = Repo(work)
    repo.git("init", "-q")
    (work / "ourlib").mkdir()
    (work / "net.config").write_text(CONFIG)
    commits = {}
    for name, (edited, old, new) in {"start": ("", "", ""), **MATTER, **DO_NOT_MATTER}.items():
        for file, text in FILES.items():
            (work / "ourlib" / file).write_text(text.replace(old, new) if file == edited else text)
        commits[name] = repo.commit(name)
    with contextlib.closing(Session(Options(package="ourlib", returnn=PINNED, modes=["eval"]))) as session:
        runner, (case,) = session.runner, session.corpus(["net.config"]).cases
        revisions = {name: session.resolver.resolve(sha) for name, sha in commits.items()}
        runner.start_search()
        start = runner.build([(revisions.pop("start"), [case])])[0][case]
        reused = {name for name, revision in revisions.items() if runner.reuse.find(revision, case)}
        built = runner.build([(revision, [case]) for revision in revisions.values()])
    same = {
        name
        for name, outcomes in zip(revisions, built, strict=True)
        if getattr(outcomes[case], "snapshot", None) == start.snapshot
    }
    assert reused == same == DO_NOT_MATTER.keys()
