"""Changes in measurements, on made-up snapshots."""

from dataclasses import replace
from pathlib import Path

import numpy
import pytest
from nets import layer, linear, net

from shapeguard.compare.cases import compare_case
from shapeguard.core.case import Case, Config
from shapeguard.core.change import Selection
from shapeguard.core.errors import UsageError
from shapeguard.golden import text
from shapeguard.probe.numerics import fingerprint
from shapeguard.probe.numerics.fingerprint import Padded
from shapeguard.probe.protocol.messages import Build
from shapeguard.probe.protocol.snapshot import NO_GRADIENT, Distribution, Measurement, NotRun, StepRun

NAMES = "abcd"
NUMBERS = numpy.arange(1.0, 7)
FAILS = NotRun("fails", "too short")


def measured(name, kind, subject, factor=1, batch="main"):
    return Measurement(name, kind, subject, batch, values=fingerprint.of_variable(NUMBERS * factor))


def chain(*more, backward_from="", forward_from="", loss=1.0, batches=None):
    """Four linear layers in a row. The forward or the backward pass doubles its numbers in the named one."""
    layers, found = [layer("data")], [Measurement("d", "loss", batch="main", numbers={"sum": loss, "scale": 1.0})]
    for name in NAMES:
        source = layers[-1].name
        layers.append(linear(name, source, 6, 6))
        found.append(measured(name, "backward", source, 1 + (name <= backward_from)))
        found.append(measured(name, "gradient", f"{name}/W", 1 + (name < backward_from or bool(forward_from))))
    for index, item in enumerate(layers):
        factor = 1 + (bool(forward_from) and item.name != "data" and item.name >= forward_from)
        layers[index] = replace(item, values=fingerprint.of([[Padded(NUMBERS * factor, ["6"])]]))
    described = {"main": "12, 17, 7 frames", "short": "3, 1 frames", **(batches or {})}
    return replace(net(*layers), run=StepRun("(step)", described, measurements=(*found, *more)))


def compared(before, after):
    case = Case(Config("a.config", Path("a.config")), "train", values=True)
    return compare_case(case, Build(before), Build(after), Selection())


def told(before, after):
    return {(change.layer, change.kind, change.caused_by) for change in compared(before, after).changes}


def test_the_cause_of_new_gradients_is_where_the_backward_pass_first_differs():
    expected = {("c", "gradient", None), ("b", "gradient", "c"), ("a", "gradient", "c")}
    assert told(chain(), chain(backward_from="c")) == expected


@pytest.mark.parametrize(("factor", "inference"), [(2, False), (1.001, None)])
def test_a_large_difference_that_ends_in_floats_does_not_reach_a_search_result(factor, inference):
    def search(factor):
        def values(factor):
            return fingerprint.of([[Padded(NUMBERS * factor, ["6"])]])

        layers = (
            layer("feedback", values=values(factor)),
            layer("scores", "feedback", values=values(1)),
            layer("output", "scores", dtype="int32", is_output=True, values=values(1)),
        )
        return Build(replace(net(*layers), run=StepRun("(step)", {"main": "12, 17, 7 frames"})))

    case = Case(Config("a.config", Path("a.config")), "search", values=True)
    assert compare_case(case, search(1), search(factor), Selection()).impact.inference is inference


def test_a_gradient_between_layers_is_no_change_if_no_variable_feels_it():
    assert told(chain(), chain(backward_from="a")) == set()


def test_a_new_forward_pass_explains_the_loss_and_the_gradients():
    expected = {("c", "values", None), ("d", "values", "c"), ("d", "loss", "c"), ("(step)", "gradient", "c")}
    assert told(chain(), chain(forward_from="c", loss=2.0)) == expected


def test_a_variable_that_loses_its_gradient_is_a_change():
    lost = Measurement("d", "gradient", "d/b", "main", not_run=NO_GRADIENT)
    (change,) = compared(chain(measured("d", "gradient", "d/b")), chain(lost)).changes
    assert (change.layer, change.kind, change.after) == ("d", "gradient", "d/b: it gets no gradient")


def test_a_batch_that_fails_is_a_change_on_one_side_and_left_out_on_both():
    runs, fails = measured("b", "values", "", batch="short"), Measurement("b", "values", batch="short", not_run=FAILS)
    assert told(chain(runs), chain(fails)) == {("b", "values", None)}
    both = compared(chain(fails), chain(replace(fails, layer="a")))
    assert both.status == "same" and both.not_exercised == ["the short batch (a rejects it: too short)"]


def test_batches_with_other_labels_are_not_compared_and_not_passed():
    other = chain(measured("b", "values", "", 2, "short"), batches={"short": "3, 1 frames; 1, 1 of classes"})
    result = compared(chain(measured("b", "values", "", 1, "short")), other)
    assert (result.status, result.changes, result.is_unfinished) == ("partial", [], True)


@pytest.mark.parametrize(
    "item", [Measurement("(step)", "update", not_run=FAILS), measured("a", "update", "a/W", 0, "")]
)
def test_an_optimizer_that_fails_or_moves_nothing_is_not_unchanged(item):
    assert compared(chain(item), chain(item)).status == "partial"


def test_measurements_have_a_line_each_in_a_golden_and_come_back_whole():
    start = Measurement("a", "init", "a/W", distribution=Distribution("uniform", 0.0, 0.5, 0.866, 36))
    snapshot = replace(chain(start, Measurement("d", "loss", "aux", "main", numbers={"sum": None})), step=0)
    content = text.dump({"train": snapshot}).decode()
    assert text.parse(Path("a.golden"), content) == {"train": snapshot}
    assert len(content.splitlines()) == 2 + len(snapshot.layers) + len(snapshot.run.measurements)
    for damaged in (content.replace('"spread"', '"more": 1, "spread"'), content.rpartition('{"layer"')[0]):
        with pytest.raises(UsageError, match=r"damaged|truncated"):
            text.parse(Path("a.golden"), damaged)
