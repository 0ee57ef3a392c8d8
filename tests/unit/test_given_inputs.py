"""The user's batch: how it is read, and what is said if it does not fit."""

import numpy
import pytest

from shapeguard.probe.failure import Misfit
from shapeguard.probe.numerics import batches, checkpoints, given
from shapeguard.probe.numerics.given import InputSpec
from shapeguard.probe.protocol.snapshot import BATCH, Shape

SPECS = {
    "data": InputSpec(Shape((BATCH, None, 3)), "float32"),
    "classes": InputSpec(Shape((BATCH, None)), "int32", 5, is_needed=False),
}
DATA, CLASSES = numpy.ones((2, 6, 3)), numpy.ones((2, 4), int)


@pytest.mark.parametrize("lengths_key", ["data:size1", "data:seq_len", "data_seq_lens"])
def test_a_batch_is_cut_and_padded_as_an_engine_would(lengths_key):
    batch = given.batch({"data": DATA, lengths_key: numpy.array([5, 2])}, SPECS, batches.main())
    array = batch.data("data:data", (2, 5, 3), "float32", None, {}, 0)
    assert batch.frames == (5, 2) and array.dtype == "float32" and array.sum((1, 2)).tolist() == [15, 6]
    assert batch.holds("data") and not batch.holds("classes") and batch.seeded() == batches.main()
    assert "real values of classes" in given.seeded_inputs(batch, list(SPECS))[0]


@pytest.mark.parametrize("frames", [(5,), (5, 2), (5, 2, 3), (1000, 900)])
def test_the_resized_batch_has_other_sizes_and_is_not_much_longer(frames):
    arrays = {"data": numpy.ones((len(frames), max(frames), 3)), "data:size1": numpy.array(frames)}
    resized = given.batch(arrays, SPECS, batches.main()).resized()
    assert len(resized.frames) != len(frames) and max(frames) != max(resized.frames) <= 500


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "lack 'classes'"),
        ({"classes": CLASSES}, r"lack 'data', of shape \[B, \?, 3\]"),
        ({"data": DATA, "class": CLASSES}, "have 'class', and the config has only 'classes', 'data'"),
        ({"data": DATA[0]}, r"'data' has the shape \[6, 3\]"),
        ({"data": DATA[:0]}, r"'data' has the shape \[0, 6, 3\]"),
        ({"data": DATA, "classes": CLASSES[:1]}, "'classes' has 1 sequences, and 'data' has 2"),
        ({"data": DATA, "classes": CLASSES * 0.5}, "'classes' is of type float64"),
        ({"data": DATA, "classes": CLASSES * 5}, "'classes' has labels from 5 to 5, and the config has 5 classes"),
        ({"data": DATA, "data:size1": numpy.array([7, 1])}, "'data:size1' has to be 2 whole numbers of at most 6"),
        ({"data": DATA, "data:size1": numpy.array([[1, 1]])}, "'data:size1' has to be"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused_by_its_key(arrays, message):
    with pytest.raises(Misfit, match=message):
        given.batch(arrays, SPECS, batches.main())


def test_a_file_that_is_no_batch_is_refused_and_nothing_in_it_is_unpickled(tmp_path):
    numpy.save(tmp_path / "one.npy", DATA)
    numpy.savez(tmp_path / "ragged.npz", data=numpy.array([[1], [1, 2]], object))
    numpy.savez(tmp_path / "whole.npz", data=DATA)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "whole.npz").read_bytes()[:-30])
    for name, message in {"one.npy": "no .npz", "ragged.npz": "'data' is no plain array", "cut.npz": "no .npz"}.items():
        with pytest.raises(Misfit, match=message):
            given.read(str(tmp_path / name))


def test_a_checkpoints_epoch_is_that_of_the_file_that_a_link_leads_to(tmp_path):
    (tmp_path / "best.pt").symlink_to("epoch.040.pt")
    names = "best.pt", "epoch.pretrain.003.index", "model.pt"
    assert [checkpoints.epoch_in_name(str(tmp_path / name)) for name in names] == [40, 3, None]
