"""RETURNN's native ops, with a real compiler."""

import ctypes
import itertools
import os
import shutil
import subprocess

import numpy
import pytest
from support import BEFORE, write_config

from shapeguard.probe.loaders.returnn import compiler


def without_run(stored):
    """Leave out what only `--values` adds to layers."""
    if isinstance(stored, dict):
        return {key: without_run(item) for key, item in stored.items() if key not in ("values", "seed", "is_output")}
    return list(map(without_run, stored)) if isinstance(stored, list) else stored


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
def test_a_native_op_is_compiled_once_for_all_revisions_and_builds_as_its_stand_in(sg, fork, work):
    lstm = {"class": "rec", "unit": "nativelstm2", "n_out": 4, "direction": -1, "from": "data"}
    config = write_config(
        work / "net.config", {"lstm": lstm, "output": {"class": "get_last_hidden_state", "from": "lstm", "n_out": 8}}
    )
    flags = ["show", config, "--repo", fork.path, "--mode", "eval"]
    lacking = sg(*flags, "--values", env={"CXX": "no-such-compiler"})
    assert lacking.code == 3 and "were not run: install g++" in lacking.out
    (real,), (stood_in,) = (sg.json(*flags, flag).json["cases"] for flag in ("--values", "--no-values"))
    assert real["not_run"] == [] and "native ops" in set(stood_in["stand_ins"]) - set(real["stand_ins"])
    assert without_run(real["snapshot"]) == stood_in["snapshot"]
    fork.filler()
    # `false` would fail to compile anything.
    assert sg.json(*flags, "--values", env={"CXX": "false"}).json["cases"] == [real]


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a compiler")
def test_the_matrix_product_of_native_ops_is_right_in_every_layout(tmp_path):
    (tmp_path / "blas.cc").write_text(compiler._BLAS.replace('"hidden"', '"default"'))
    subprocess.run(["g++", "-shared", "-fPIC", "blas.cc", "-o", "blas.so"], cwd=tmp_path, check=True)
    sgemm, random = ctypes.CDLL(tmp_path / "blas.so").sgemm_, numpy.random.RandomState(0)
    for flips in itertools.product((b"n", b"T"), repeat=2):
        a, b, c = (random.randn(*shape).astype("float32") for shape in ((37, 35), (35, 7), (37, 7)))
        expected = 2 * a @ b + c / 2
        a, b, c = (
            numpy.asfortranarray(item.T if flip == b"T" else item)
            for item, flip in zip((a, b, c), (*flips, b"n"), strict=True)
        )
        arguments = [37, 7, 35, 2.0, a, len(a), b, len(b), 0.5, c, len(c)]
        arrays = [numpy.asarray(item, "int32" if isinstance(item, int) else "float32") for item in arguments]
        sgemm(*flips, *(ctypes.c_void_p(item.ctypes.data) for item in arrays))
        assert numpy.allclose(c, expected, atol=1e-4)


def test_a_cuda_toolkit_on_the_machine_plays_no_part(sg, work):
    for name in ("bin/nvcc", "include/cuda.h", "lib/libcudart.so", "lib64/libcudart.so"):
        (work / "cuda" / name).parent.mkdir(parents=True)
        (work / "cuda" / name).touch()
    before = "from returnn.tf.util.basic import CudaEnv\nassert not CudaEnv.get_instance().is_available()"
    config, path = write_config(work / "net.config", before=before), f"{work}/cuda/bin:{os.environ['PATH']}"
    assert sg("show", config, "--rev", f"pypi:{BEFORE}", "--mode", "train", env={"PATH": path}).code == 0
