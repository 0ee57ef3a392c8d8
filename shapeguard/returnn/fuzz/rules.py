"""The fuzzer's rules for the common layer classes: which input each takes, which options fit, and what comes out."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Pick(Protocol):
    def __call__(self, choices: Sequence[T], /) -> T: ...


@dataclass(frozen=True)
class TensorForm:
    """What a rule has to know of a tensor."""

    feature: int | None
    """The size of the feature axis, or the number of classes."""
    time: bool = True
    further: tuple[int | None, ...] = ()
    sparse: bool = False
    last: bool = False
    """Whether the chain ends here, as no rule knows how to go on from such a tensor."""

    @property
    def dense(self) -> bool:
        return not self.sparse and self.feature is not None

    @property
    def sequence(self) -> bool:
        return self.dense and self.time and not self.further

    @property
    def image(self) -> bool:
        return self.dense and self.time and len(self.further) < 2

    @property
    def axes(self) -> list[str]:
        return [axis for axis, is_there in (("T", self.time), ("F", self.dense)) if is_there]


Step = tuple[dict[str, Any], TensorForm]
"""Options, in which `SOURCE` stands for the input's name, and the output."""
Rule = Callable[[Pick, TensorForm], Step]
RULES: dict[str, tuple[Callable[[TensorForm], bool], Rule]] = {}
SOURCE = "<source>"
_SIZES = (1, 2, 3, 4, 6)
_ACTIVATIONS = ("relu", "tanh", "sigmoid", "softmax", "log_softmax", "exp", "abs")


def _rule(fits: Callable[[TensorForm], bool], *layer_classes: str) -> Callable[[Rule], Rule]:
    """Register a rule for the given classes, or else for the one that its function is named after."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(layer_classes or [rule.__name__[1:]], (fits, rule)))
        return rule

    return register


def _some(pick: Pick, **choices: Sequence[Any]) -> dict[str, Any]:
    """Draw some of the options, and leave the others to their defaults, since a default can change too."""
    return {option: pick(values) for option, values in choices.items() if pick((False, True))}


_dense, _sequence, _timed, _image = map(operator.attrgetter, ("dense", "sequence", "time", "image"))


def _end(form: TensorForm) -> TensorForm:
    return replace(form, last=True)


@_rule(_dense, "copy", "layer_norm", "dropout")
def _plain(pick: Pick, form: TensorForm) -> Step:
    return _some(pick, dropout=[0.1]), form


@_rule(lambda form: form.feature is not None)
def _linear(pick: Pick, form: TensorForm) -> Step:
    size = pick(_SIZES)
    options = {"n_out": size, "activation": pick((None, *_ACTIVATIONS)), **_some(pick, with_bias=[False, True])}
    return options, replace(form, feature=size, sparse=False)


@_rule(_dense)
def _softmax(pick: Pick, form: TensorForm) -> Step:
    size = pick(_SIZES)
    return {"n_out": size}, replace(form, feature=size)


@_rule(_dense)
def _activation(pick: Pick, form: TensorForm) -> Step:
    return {"activation": pick(_ACTIVATIONS)}, form


@_rule(_dense)
def _batch_norm(pick: Pick, form: TensorForm) -> Step:
    return {"masked_time": form.sequence and pick((True, False)), **_some(pick, use_shift=[False], epsilon=[0.1])}, form


@_rule(_dense)
def _norm(pick: Pick, form: TensorForm) -> Step:
    return {"axes": pick(["F", form.axes]), **_some(pick, scale=[False], bias=[False])}, form


@_rule(_dense)
def _combine(pick: Pick, form: TensorForm) -> Step:
    return {"from": [SOURCE, SOURCE], "kind": pick(("add", "sub", "mul", "average"))}, form


@_rule(lambda form: True)
def _compare(pick: Pick, form: TensorForm) -> Step:
    return {"kind": pick(("equal", "greater", "less_equal")), "value": 1}, _end(form)


@_rule(lambda form: True)
def _cast(pick: Pick, form: TensorForm) -> Step:
    return {"dtype": pick(("float32", "int32", "float64", "bool"))}, _end(form)


@_rule(lambda form: form.dense and (form.feature or 1) % 2 == 0)
def _gating(pick: Pick, form: TensorForm) -> Step:
    return {"activation": pick(("identity", "tanh"))}, replace(form, feature=(form.feature or 0) // 2)


@_rule(_dense)
def _split_dims(pick: Pick, form: TensorForm) -> Step:
    axis, size = pick(form.axes[::-1]), form.feature or 1
    if axis == "T":
        return {"axis": "T", "dims": pick([(-1, 1), (1, -1), (-1, 2), (-1, 3)])}, _end(form)
    last = pick([part for part in range(1, size + 1) if size % part == 0])
    dims = pick([(-1, last), (size // last, last), (size // last, -1)])
    return {"axis": "F", "dims": dims}, _end(form)


@_rule(lambda form: form.dense and bool(form.time or form.further))
def _merge_dims(pick: Pick, form: TensorForm) -> Step:
    choices = [["B", "T"], ["T", "F"]] if form.time else []
    choices += [[f"dim:{size}", "F"] for size in form.further if size and size != form.feature]
    return {"axes": pick(choices or ["static"]), **_some(pick, keep_order=[True])}, _end(form)


@_rule(_dense)
def _expand_dims(pick: Pick, form: TensorForm) -> Step:
    return {"axis": pick(("spatial", "F", "T") if form.time else ("F",)), **_some(pick, dim=[2])}, _end(form)


@_rule(_dense)
def _reduce(pick: Pick, form: TensorForm) -> Step:
    mode = pick(("max", "mean", "sum", "min", "argmax", "logsumexp"))
    axes = pick(form.axes if mode == "argmax" else [*form.axes, form.axes])
    options = {"mode": mode, "axes": axes, **_some(pick, keep_dims=[True])}
    goes_on = axes == "T" and mode != "argmax" and "keep_dims" not in options
    return options, replace(form, time=False) if goes_on else _end(form)


@_rule(lambda form: form.dense and (form.feature or 1) % 2 == 0)
def _reduce_out(pick: Pick, form: TensorForm) -> Step:
    return {"mode": pick(("max", "mean")), "num_pieces": 2}, replace(form, feature=(form.feature or 0) // 2)


def _window_options(pick: Pick, form: TensorForm, size: str) -> dict[str, Any]:
    rank = 1 + len(form.further)
    sizes, strides = (tuple(pick(choices) for _ in range(rank)) for choices in ((1, 2, 3), (1, 2)))
    return {size: sizes, "padding": pick(("same", "valid")), **_some(pick, strides=[strides])}


@_rule(_image)
def _conv(pick: Pick, form: TensorForm) -> Step:
    size = pick(_SIZES)
    window = _window_options(pick, form, "filter_size")
    options = _some(pick, with_bias=[True, False], activation=["relu"])
    return {"n_out": size, **window, **options}, replace(form, feature=size, last=bool(form.further))


@_rule(_image)
def _pool(pick: Pick, form: TensorForm) -> Step:
    options = {"mode": pick(("max", "avg")), **_window_options(pick, form, "pool_size")}
    return options, replace(form, last=bool(form.further))


@_rule(_sequence)
def _transposed_conv(pick: Pick, form: TensorForm) -> Step:
    size = pick(_SIZES)
    options = {"n_out": size, "activation": None, **_window_options(pick, form, "filter_size")}
    return options, replace(form, feature=size)


@_rule(lambda form: form.dense and form.time)
def _window(pick: Pick, form: TensorForm) -> Step:
    return {"window_size": pick((1, 2, 3)), **_some(pick, padding=["valid", "same"], window_left=[0])}, _end(form)


@_rule(_dense)
def _pad(pick: Pick, form: TensorForm) -> Step:
    axis, padding = pick(form.axes), (pick((0, 1, 2)), pick((1, 0)))
    size = (form.feature or 0) + (sum(padding) if axis == "F" else 0)
    return {"axes": axis, "padding": padding, **_some(pick, value=[1])}, replace(form, feature=size)


@_rule(_dense)
def _slice(pick: Pick, form: TensorForm) -> Step:
    axis = pick(form.axes)
    options = _some(pick, slice_start=[0, 1], slice_end=[2, -1], slice_step=[2])
    return {"axis": axis, **options}, form if axis == "T" else _end(form)


@_rule(lambda form: form.dense and form.time, "softmax_over_spatial", "cumsum")
def _along_time(pick: Pick, form: TensorForm) -> Step:
    return _some(pick, axis=["T"]), form


@_rule(_timed)
def _length(pick: Pick, form: TensorForm) -> Step:
    return _some(pick, add_time_axis=[True], dtype=["int32"], sparse=[True]), _end(form)


@_rule(lambda form: bool(form.axes))
def _range_in_axis(pick: Pick, form: TensorForm) -> Step:
    return {"axis": pick(form.axes), **_some(pick, dtype=["float32", "int32"], sparse=[True])}, _end(form)


@_rule(lambda form: True)
def _range(pick: Pick, form: TensorForm) -> Step:
    return {"from": [], "limit": pick((3, 5)), **_some(pick, start=[1], delta=[2], sparse=[True])}, _end(form)


@_rule(lambda form: True)
def _variable(pick: Pick, form: TensorForm) -> Step:
    options = _some(pick, add_batch_axis=[True, False], add_time_axis=[True], trainable=[False])
    return {"from": [], "shape": pick([(3,), (2, 3)]), **options}, _end(form)


@_rule(lambda form: form.dense and form.time)
def _swap_axes(pick: Pick, form: TensorForm) -> Step:
    first, second = pick([("B", "T"), ("T", "F")])
    return {"axis1": first, "axis2": second}, form


@_rule(_dense)
def _gather(pick: Pick, form: TensorForm) -> Step:
    return {"axis": pick(form.axes), "position": 0}, _end(form)


@_rule(_timed)
def _shift_axis(pick: Pick, form: TensorForm) -> Step:
    return {"axis": "T", "amount": pick((1, -1, 2)), **_some(pick, pad=[False], adjust_size_info=[False])}, form


@_rule(_sequence, "prefix_in_time", "postfix_in_time")
def _affix(pick: Pick, form: TensorForm) -> Step:
    return _some(pick, repeat=[1, 2]), form


@_rule(_sequence)
def _rec(pick: Pick, form: TensorForm) -> Step:
    size = pick(_SIZES)
    unit = pick(("standardlstm", "basiclstm", "gru", "zoneoutlstm"))
    return {"unit": unit, "n_out": size, **_some(pick, direction=[-1, 1])}, replace(form, feature=size)


@_rule(_sequence)
def _self_attention(pick: Pick, form: TensorForm) -> Step:
    options = {"num_heads": pick((1, 2)), "total_key_dim": 4, **_some(pick, attention_left_only=[True])}
    return {"n_out": 4, **options}, replace(form, feature=4)


@_rule(_dense)
def _stack(pick: Pick, form: TensorForm) -> Step:
    return {"from": [SOURCE] * pick((2, 3))}, _end(form)
