"""Generates a PyTorch model twice: as it is, and after some refactors and edits whose consequences are known."""

import random
from dataclasses import dataclass
from typing import NamedTuple

STYLES = {
    "activation": ["self.act(h)", "self.nonlinearity(h)", "F.gelu(h)", "self.wrapped(h)"],
    "dropout": ["self.drop(h)", "F.dropout(h, self.drop.p, self.training)", "self.drop(h.mT).mT"],
    "repeat": ["h = self.mix(h).tanh(); h = self.mix(h).tanh()", "for _ in range(2): h = self.mix(h).tanh()"],
    "call": ["self.gate(h, n)", "self.gate(x=h, n=n)", "self.gate(n=n, x=h)"],
    "result": [
        ('{"a": a, "n": n}', '["a"]'),
        ('{"n": n, "a": a}', '["a"]'),
        ("n, a", "[1]"),
        ("a", ""),
    ],
    "layout": ["{}(h)", "{}(h.flatten(0, 1)).unflatten(0, h.shape[:2])", "{}(h.transpose(0, 1)).transpose(0, 1)"],
    "scale": [("self.mix(h * 2)", ""), ("self.mix(h * 2) / 4", " * 4")],
    "order": [1, -1],
}


class Edit(NamedTuple):
    """Its `impact` has a letter for each of checkpoint, inference and training that it affects."""

    impact: str
    layer: str
    """Below the block."""
    function: str


EDITS = {
    "helper": Edit("it", "", "shift{}"),
    "gate": Edit("it", ".gate", "Gate{}.forward"),
    "eval": Edit("i", "", "Block{}.forward"),
    "rate": Edit("t", None, None),
    "detach": Edit("t", "", None),
    "init": Edit("t", ".last", None),
    "rename": Edit("c", ".projection", None),
    "buffer": Edit("c", "", None),
}

HEAD = """import torch
import returnn.frontend as rf
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(block() for block in [{blocks}])
        self.out = nn.Linear(8, 5)
    def forward(self, x, n):
        for block in self.blocks:
            x = block(x, n)
        return self.out(x)

def train_step(*, model, extern_data, **_):
    data = extern_data["data"]
    logits = model(data.raw_tensor, data.dims[1].dyn_size_ext.raw_tensor)
    rf.get_run_ctx().mark_as_loss(logits.log_softmax(-1)[..., 0].neg().sum(), "ce")
"""
BLOCK = """
def shift{index}(h):
    return h + {shift}

class Gate{index}(nn.Module):
    def forward(self, x, n):
        a = x * (x * {slope}).sigmoid() * (torch.arange(x.shape[1]) < n[:, None])[..., None]
        return {result}

class Block{index}(nn.Module):
    def __init__(self):
        super().__init__()
        {members}
        self.act, self.nonlinearity, self.wrapped = nn.GELU(), nn.GELU(), nn.Sequential(nn.Identity(), nn.GELU())
        nn.init.normal_(self.last.weight, std={deviation})
        {more}
    def forward(self, x, n):
        h = self.norm(x)
        h = {up}
        h = {activation}
        h = {dropout}
        {repeat}
        h = shift{index}(h{detach})
        h = {call}{pick}
        h = self.last({scale}){rescale}
        return x + h * self.u * (1 if self.training else {in_eval}) + self.v
"""
CONFIG = """#!returnn.py
from mlib.{name} import Net, train_step
backend = "torch"
extern_data = {{"data": {{"dim": 8}}}}
def get_model(**_):
    return Net()
"""


@dataclass
class Generated:
    before: str
    after: str
    edits: dict[int, str]
    refactored: set[int]


def generate(seed):
    source = random.Random(seed)
    count = source.randint(2, 4)
    old = [{key: source.choice(ways) for key, ways in STYLES.items()} for _ in range(count)]
    new = [dict(style) for style in old]
    for index in source.sample(range(count), source.randint(1, count)):
        new[index].update((key, source.choice(STYLES[key])) for key in source.sample(sorted(STYLES), 3))
    # The first edit goes through all kinds in turn, so that a few seeds have each.
    names = sorted(EDITS)[seed // 3 * 2 % len(EDITS) + seed % 3 // 2], source.choice(sorted(EDITS))
    edits = dict(zip(source.sample(range(count), seed % 3), names, strict=False))
    head = HEAD.format(blocks=", ".join(f"Block{index}" for index in range(count)))
    before = head + "".join(_block(index, style, None) for index, style in enumerate(old))
    after = head + "".join(_block(index, style, edits.get(index)) for index, style in enumerate(new))
    return Generated(before, after, edits, {index for index in range(count) if old[index] != new[index]})


def _block(index, style, edit):
    up = "self.projection" if edit == "rename" else "self.up"
    members = [
        "self.norm = nn.LayerNorm(8)",
        f"{up} = nn.Linear(8, 12)",
        "self.mix = nn.Linear(12, 12)",
        "self.last = nn.Linear(12, 8, bias=False)",
        f"self.gate = Gate{index}()",
        f"self.drop = nn.Dropout({0.2 if edit == 'rate' else 0.1})",
        "self.u = nn.Parameter(torch.ones(8))",
        "self.v = nn.Parameter(torch.ones(8))",
    ]
    return BLOCK.format(
        **{**style, "result": style["result"][0], "scale": style["scale"][0]},
        index=index,
        members="; ".join(members[:: style["order"]]),
        up=style["layout"].format(up),
        pick=style["result"][1],
        rescale=style["scale"][1],
        shift=0.6 if edit == "helper" else 0.5,
        slope=1.5 if edit == "gate" else 1,
        in_eval=0.9 if edit == "eval" else 1,
        detach=".detach()" if edit == "detach" else "",
        deviation=0.2 if edit == "init" else 0.1,
        more="self.register_buffer('count', torch.zeros(()))" if edit == "buffer" else "",
    )


def write_library(library, seeds):
    """Commit the models before and after, and write their configs beside the repository."""
    for side in ("before", "after"):
        library.write({f"mlib/m{seed}.py": getattr(generate(seed), side) for seed in seeds})
        library.commit(side)
    for seed in seeds:
        (library.path.parent / f"m{seed}.config").write_text(CONFIG.format(name=f"m{seed}"))


def faults(seed, comparison):
    """Yield what is wrong with the comparison of a generated model."""
    model = generate(seed)
    if comparison.status != ("changed" if model.edits else "same"):
        yield f"the status is {comparison.status}"
    letters = "".join(EDITS[name].impact for name in model.edits.values())
    if tuple(comparison.impact) != tuple(letter in letters for letter in "cit"):
        yield f"the impact is {comparison.impact}"
    causes = [change for change in comparison.changes if not change.caused_by and change.level == "change"]
    blocks = {".".join(change.layer.split(".")[:2]) for change in causes}
    if blocks != {f"blocks.{index}" for index in model.edits}:
        yield f"the causes are {sorted({(change.layer, change.kind) for change in causes})}"
    for index, name in model.edits.items():
        own, (_, layer, function) = [item for item in causes if item.layer.startswith(f"blocks.{index}")], EDITS[name]
        if (
            index not in model.refactored
            and layer is not None
            and {item.layer for item in own} - {f"blocks.{index}{layer}"}
        ):
            yield f"{name} is blamed on {[item.layer for item in own]}"
        if (
            index not in model.refactored
            and function
            and f"mlib.m{seed}.{function.format(index)}" not in [item.function for item in own]
        ):
            yield f"{name} is blamed on {[item.function for item in own]}"
