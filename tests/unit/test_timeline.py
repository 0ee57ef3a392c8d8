"""What a scan says of changes that are undone."""

import json
import tempfile

import pytest
from histories import World, failed, scaled, state
from hypothesis import given, settings
from hypothesis import strategies as st
from nets import layer, linear, net
from results import chain

from shapeguard.report import render

OK, NEW = state(a=0), state(a=1)


def answers(world):
    """Each culprit with those that it undoes, and the affected commits."""
    search, index = world.scanned().search, lambda revision: world.shas.index(revision.commit)
    undone = {index(item.after): [index(earlier.after) for earlier in item.undoes] for item in search.culprits}
    return undone, sorted(map(index, search.affected))


@settings(max_examples=25)
@given(st.lists(st.integers(0, 2), min_size=2, max_size=8))
def test_a_commit_undoes_the_last_one_that_left_its_state_and_those_unlike_the_first_are_affected(versions):
    with tempfile.TemporaryDirectory() as folder:
        undone, affected = answers(World(folder, [state(a=version) for version in versions]))
    culprits = [at for at in range(1, len(versions)) if versions[at] != versions[at - 1]]
    assert undone == {
        at: [one for one in culprits if one < at and versions[one - 1] == versions[at]][-1:] for at in culprits
    }
    assert affected == [at for at, version in enumerate(versions) if version != versions[0]]


@pytest.mark.parametrize(
    ("snapshots", "parents", "undone", "affected"),
    [
        pytest.param([OK, failed("Error"), failed("Error"), OK], None, {1: [], 3: [1]}, [1, 2], id="a failure"),
        pytest.param([scaled(1), scaled(2), scaled(1.000001)], None, {1: [], 2: [1]}, [1], id="values"),
        pytest.param([scaled(1), scaled(2), scaled(1.01)], None, {1: [], 2: []}, [1, 2], id="other values"),
        pytest.param([OK, NEW, OK, NEW, OK], [[], [0], [0], [2, 1], [3]], {1: [], 4: [1]}, [1, 3], id="a branch"),
        pytest.param(
            [OK, NEW, NEW, OK, OK], [[], [0], [1], [1], [2, 3]], {1: [], 3: [1]}, [1, 2], id="a fix on a branch"
        ),
        pytest.param(
            [OK, NEW, NEW, OK, NEW],
            [[], [0], [0], [2], [1, 3]],
            {1: [], 2: [], 3: [2]},
            [1, 2, 4],
            id="undone on one of two branches",
        ),
        pytest.param([OK, NEW, OK, OK, OK], [[], [0], [0], [2, 1], [3]], {1: []}, [1], id="a merge drops it"),
        pytest.param([OK, None, NEW, None, OK], None, {2: [], 4: [2]}, [2], id="untested commits"),
    ],
)
def test_difficult_histories(tmp_path, snapshots, parents, undone, affected):
    assert answers(World(tmp_path, snapshots, parents)) == (undone, affected)


@pytest.mark.parametrize(
    ("middle", "last", "sentence"),
    [
        (state(a=1, b=1), state(a=0, b=1), "{second} partly undoes {first}\n"),
        (state(a=1, b=0), state(a=0, b=1), "  It also undoes {first}.\n"),
        (failed("Error"), state(a=1, b=0), "{second} partly undoes {first}\n"),
        (state(b=0), state(a=1, b=0), "{second} partly undoes {first}\n"),
    ],
)
def test_an_undoing_that_leaves_a_change_says_so(tmp_path, middle, last, sentence):
    world = World(tmp_path, [state(a=0, b=0), middle, last])
    text = render("text", "bisect", world.scanned())
    assert sentence.format(first=world.shas[1][:9], second=world.shas[2][:9]) in text and "is as before" not in text


@pytest.mark.parametrize("form", ["text", "junit", "github", "html"])
def test_a_fix_is_not_reported_as_a_further_break(tmp_path, form):
    old, new = chain(3, 1)
    world = World(tmp_path, [old, new, new, old])
    scan, (_, made, last, undone) = world.scanned(), (sha[:9] for sha in world.shas)
    assert [item["undoes"] for item in json.loads(render("json", "bisect", scan))["culprits"]] == [None, world.shas[1]]
    report = render(form, "bisect", scan)
    for revision in scan.search.scanned:
        report = report.replace(f'<a href="{revision.url}">{revision.label}</a>', revision.label)
    assert f"{undone} undoes {made}" in report and f"First changed in {undone}" not in report
    assert report.count("no longer fit") == 1 and f"checkpoints from before {made} fit again" in report
    assert "unchanged" not in report.partition("</script>")[2 * (form == "html")].replace("same unchanged", "")
    assert form == "junit" or f"2 of the 3 revisions scanned are affected: {made} to {last}." in report


@settings(max_examples=25)
@given(st.data())
def test_with_merges_the_affected_commits_are_those_unlike_the_first(data):
    versions = data.draw(st.lists(st.integers(0, 1), min_size=2, max_size=7))
    earlier = (data.draw(st.sets(st.integers(0, at - 1), max_size=1)) for at in range(1, len(versions)))
    parents = [[], *(sorted({at, *others}) for at, others in enumerate(earlier))]
    with tempfile.TemporaryDirectory() as folder:
        _, affected = answers(World(folder, [state(a=version) for version in versions], parents))
    assert affected == [at for at, version in enumerate(versions) if version != versions[0]]


def test_the_impact_of_all_undone_changes_leads_and_each_layer_names_what_it_undoes(tmp_path):
    def network(dtype, size):
        return net(layer("a", dtype=dtype), linear("b", "c", 6, size))

    world = World(tmp_path, [network("int32", 3), network("int64", 3), network("int64", 4), network("int32", 3)])
    text, (_, first, second, last) = render("text", "bisect", world.scanned()), (sha[:9] for sha in world.shas)
    assert text.startswith("Impact, until the change was undone: checkpoints do not load")
    assert f"the dtype changed, which undoes {first}" in text and f"the dims changed, which undoes {second}" in text
    assert f"{last} undoes {first} and {second}\n" in text
