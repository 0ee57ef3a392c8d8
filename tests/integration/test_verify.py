"""`verify_out_shape`, on the tensors of real releases. A config calls it, as only the probe imports RETURNN."""

import subprocess
import sys

import pytest
from support import AFTER, BEFORE, PINNED, ROOT, write_config

PRELUDE = f"""
import runpy, pytest
module = runpy.run_path({str(ROOT / "shapeguard/verify.py")!r})
verify, OutShapeError = module["verify_out_shape"], module["OutShapeError"]
from returnn.tf.network import TFNetwork, ExternData

def tags(data):
    return list(data.dim_tags if hasattr(data, "dim_tags") else data.get_batch_shape_dim_tags())

def built(**layer):
    net = TFNetwork(name="root", extern_data=ExternData(data={{"data": dict(dim=40)}}))
    net.construct_from_dict({{"x": dict(layer, is_output_layer=True, **{{"from": "data"}})}})
    return net.extern_data.data["data"], net.layers["x"].output
"""
EVERY_ERA = """
x, y = built(**{"class": "linear", "activation": None, "n_out": 3})
verify(y, inputs=x, input_dims=[tags(x)[2]], output_dims=tags(y)[2], feature_dim=tags(y)[2], time_dim=tags(x)[1])
verify(y.copy_as_time_major(), [x], tags(x)[2], tags(y)[2])
with pytest.raises(AssertionError, match="missing .*40.*; unexpected .*3") as caught:
    verify(y, inputs=x)
assert [dim.dimension for dim in caught.value.missing + caught.value.unexpected] == [40, 3]
with pytest.raises(OutShapeError, match="input_dims has"):
    verify(y, inputs=x, input_dims=tags(y)[2], output_dims=tags(y)[2])
x, y = built(**{"class": "reduce", "mode": "max", "axes": "T"})
verify(y, x, input_dims=tags(x)[1], time_dim=None)
with pytest.raises(OutShapeError, match="the time dim is none"):
    verify(y, x, input_dims=tags(x)[1], time_dim=tags(x)[1])
"""
TODAY = """
from returnn.tensor import Tensor, Dim, batch_dim
from returnn.tf.util.data import SearchBeam
time, head, feature, classes = Dim(None, name="time"), Dim(2, name="head"), Dim(4, name="f"), Dim(4, name="classes")
def tensor(*dims, **options):
    return Tensor("t", dims=[batch_dim, *dims], dtype="int32" if options else "float32", **options)
labels = tensor(time, sparse_dim=classes)
verify(tensor(time, feature), labels, input_dims=classes, output_dims=feature)
verify(labels, tensor(time, classes), feature_dim=classes)
verify(tensor(time, head), [tensor(time, feature), tensor(feature, head)], input_dims={feature})
verify(tensor(time, time), tensor(time, feature), feature, time)
verify(tensor(time), tensor(time, time), input_dims=time)
for output, inputs in ((tensor(time), tensor(time, time)), (tensor(time, feature), labels), (tensor(time), labels)):
    with pytest.raises(OutShapeError):
        verify(output, inputs)
x, y = built(**{"class": "copy"})
verify(y.copy_extend_with_beam(SearchBeam(beam_size=3, name="beam")), x)
"""
SPLIT = """
x, y = built(**{"class": "split_dims", "axis": "F", "dims": (-1, 1)})
verify(y, x, input_dims=tags(x)[2], output_dims=tags(y)[2:])
verify(y, x, input_dims=tags(x)[2], output_dims=tags(y)[2:], feature_dim=tags(y)[3])
"""


def error(sg, work, revision, code):
    config = write_config(work / "calls.config", before=PRELUDE + code)
    (case,) = sg.json("show", config, "--rev", revision, "--mode", "eval").json["cases"]
    return case["error"]


@pytest.mark.parametrize(
    ("revision", "code"),
    [("pypi:1.20201125.213907", EVERY_ERA), (f"pypi:{BEFORE}", EVERY_ERA + SPLIT), (PINNED, EVERY_ERA + TODAY + SPLIT)],
    ids=["2020", "2021", "today"],
)
def test_it_works_on_the_tensors_of_each_era(sg, work, revision, code):
    assert error(sg, work, revision, code) is None


def test_the_feature_dim_catches_the_split_dims_regression(sg, work):
    assert "OutShapeError: x_output: the feature dim is" in error(sg, work, f"pypi:{AFTER}", SPLIT)


def test_it_imports_no_framework():
    code = "import sys; from shapeguard import verify_out_shape; print({'tensorflow', 'returnn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
