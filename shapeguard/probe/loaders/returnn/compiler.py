"""Compiles RETURNN's C++ into the cache, once for each content of its source and each environment."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterator

from ... import failure
from ...tracking import owners

# Before 2026, RETURNN's ops expect to be linked with a BLAS, and find none in today's numpy. Later ones can do without,
# but that is slow in an op that is not optimised. The sums have the same order on every processor.
_BLAS = """
#pragma GCC optimize("O3", "fp-contract=off")
static float dot(const float* a, const float* b, long count, long step) {
  float parts[16] = {}, sum = 0;
  long k = 0;
  for (; step == 1 && k + 16 <= count; k += 16)
    for (int lane = 0; lane < 16; lane++) parts[lane] += a[k + lane] * b[k + lane];
  for (; k < count; k++) sum += a[k] * b[k * step];
  for (float part : parts) sum += part;
  return sum;
}
extern "C" __attribute__((visibility("hidden"))) int sgemm_(
    char* transposed_a, char* transposed_b, int* rows, int* columns, int* depth, float* alpha, float* a, int* step_a,
    float* b, int* step_b, float* beta, float* c, int* step_c) {
  const bool flip_a = (*transposed_a | 32) != 'n', flip_b = (*transposed_b | 32) != 'n';
  const long m = *rows, down = flip_b ? *step_b : 1, across = flip_b ? 1 : *step_b;
  // A few columns at a time share one pass over `a`, which is too large for the cache.
  for (long first = 0; first < *columns; first += 4) {
    const long end = first + 4 < *columns ? first + 4 : *columns;
    for (long j = first; j < end; j++)
      for (long i = 0; i < m; i++) c[i + j * *step_c] = *beta ? *beta * c[i + j * *step_c] : 0;
    for (long line = 0; line < (flip_a ? m : *depth); line++)
      for (long j = first; j < end; j++) {
        const float* __restrict in = a + line * *step_a;
        float* __restrict out = c + j * *step_c;
        if (flip_a) {
          out[line] += *alpha * dot(in, b + j * across, *depth, down);
          continue;
        }
        const float factor = *alpha * b[line * down + j * across];
        for (long i = 0; i < m; i++) out[i] += factor * in[i];
      }
  }
  return 0;
}
"""
# Before 8dbbd85b3, a debugging helper uses a class that TensorFlow 2.21 has dropped.
_NOTIFICATION = """#include <future>
struct PlainNotification {
  std::promise<void> done;
  void Notify() { done.set_value(); }
  void WaitForNotification() { done.get_future().wait(); }
};
"""
_SIGNS_OF_EXHAUSTION = ("No space left", "Killed", "out of memory", "Cannot allocate", "quota exceeded", "signal")
EXTENSION_FLAGS = ["-O0"]
"""The frontend's extension only calls into Python and PyTorch, and optimising it takes three times as long."""


class DoesNotCompile(Exception):
    """An op's source has an error, or does not suit this TensorFlow."""


def install_for_tensorflow(cache: str) -> None:
    import tensorflow as tf
    from returnn.tf.util.basic import OpCodeCompiler

    # RETURNN's own looks for the compiler that TensorFlow was built with, and old revisions know only gcc.
    def initialize(compiler: Any, base_name: str, code: str, **options: Any) -> None:
        compiler.base_name, compiler.code, compiler.options = base_name, code, options

    def load(compiler: Any) -> Any:
        library = _library(compiler, cache)
        try:
            return tf.load_op_library(library)
        except tf.errors.NotFoundError as error:
            reason = error.message.rpartition(".so: ")[2]
            raise DoesNotCompile(f"{compiler.base_name} does not load: {reason}") from None

    OpCodeCompiler.__init__, OpCodeCompiler.load_tf_module = initialize, load


def install_for_frontend(cache: str) -> None:
    """Cache the frontend's extension. RETURNN compiles it in scratch space, as its lock would outlast a killed run."""
    if not importlib.util.find_spec("returnn.util.py_ext_mod_compiler"):
        return
    from returnn.util.py_ext_mod_compiler import PyExtModCompiler

    usual, usual_flags = PyExtModCompiler._maybe_compile, PyExtModCompiler._extra_common_opts

    def provide(compiler: Any) -> None:
        # The code names the files that it includes, each with its digest.
        stem = _stem(cache, compiler.code, EXTENSION_FLAGS, sys.version, os.uname().machine)
        with _locked(stem):
            if not os.path.exists(stem + ".so"):
                usual(compiler)
                draft = shutil.copyfile(compiler._so_filename, f"{stem}.{os.urandom(8).hex()}.tmp")
                os.replace(draft, stem + ".so")
        os.makedirs(os.path.dirname(compiler._so_filename), exist_ok=True)
        shutil.copyfile(stem + ".so", compiler._so_filename)

    initialize = PyExtModCompiler.__init__

    def in_scratch(compiler: Any, *args: Any, **options: Any) -> None:
        initialize(compiler, *args, **{**options, "should_cleanup_old_all": False})
        compiler.cache_dir = tempfile.mkdtemp()

    PyExtModCompiler.__init__, PyExtModCompiler._maybe_compile = in_scratch, provide
    # The last flag counts, so these overrule RETURNN's and Python's.
    PyExtModCompiler._extra_common_opts = lambda compiler: [*usual_flags(compiler), *EXTENSION_FLAGS]


def _stem(cache: str, *key: object) -> str:
    return os.path.join(cache, hashlib.sha256(repr(key).encode()).hexdigest())


@contextlib.contextmanager
def _locked(stem: str) -> Iterator[None]:
    """Keep other processes from compiling the same source. The lock only saves work."""
    os.makedirs(os.path.dirname(stem), exist_ok=True)
    with open(stem + ".lock", "w") as lock:
        with contextlib.suppress(OSError):
            fcntl.lockf(lock, fcntl.LOCK_EX)
        with contextlib.suppress(OSError):
            os.utime(stem + ".so")
        yield


def _library(compiler: Any, cache: str) -> str:
    import tensorflow as tf

    program = shutil.which(os.environ.get("CXX") or "g++")
    if not program:
        raise failure.MachineError(f"the layers with the native op {compiler.base_name} were not run: install g++")
    include = f'#include "({re.escape(owners.library_folders[0])}.*)"'
    code = re.sub(include, lambda match: Path(match[1]).read_text("utf-8"), compiler.code)
    status_header = Path(tf.sysconfig.get_include(), "tensorflow/core/platform/status.h")
    if not re.search(r"\bStatus OK\(\)", status_header.read_text("utf-8")):
        code = code.replace("Status::OK()", "Status()")
    code = _NOTIFICATION + re.sub(r"(?m)^(\s*)Notification ", r"\1PlainNotification ", code)
    version = tf.__version__.partition("-")[0].split(".")
    macros = {"NDEBUG": 1, "HAVE_CUSTOM_BLAS": 1, **(compiler.options.get("c_macro_defines") or {})}
    if tuple(map(int, version[:2])) >= (2, 20):
        macros.update(zip(("TF_MAJOR_VERSION", "TF_MINOR_VERSION", "TF_PATCH_VERSION"), version))
    flags = ["-shared", "-fPIC", "-O0", "-w", "-std=c++17", *tf.sysconfig.get_compile_flags()]
    flags += [f"-D{name}={value}" for name, value in sorted(macros.items())]
    flags += [f"-I{path}" for path in compiler.options.get("include_paths", ())]
    libraries = tf.sysconfig.get_link_flags()
    stem = _stem(cache, code, _BLAS, flags, tf.__version__)
    # A library is reused whichever compiler made it, but a cached error only with the same compiler.
    error = f"{stem}.{int(os.stat(program).st_mtime)}.{os.stat(program).st_size}.error"
    with _locked(stem):
        if not os.path.exists(stem + ".so") and not os.path.exists(error):
            _compile([program, *flags], code, libraries, stem + ".so", error)
    if os.path.exists(stem + ".so"):
        return stem + ".so"
    raise DoesNotCompile(f"{compiler.base_name} does not compile: {Path(error).read_text('utf-8')}")


def _compile(command: list[str], code: str, libraries: list[str], library: str, error: str) -> None:
    with tempfile.TemporaryDirectory(dir=os.path.dirname(library)) as folder:
        for name, text in (("op.cc", code), ("blas.cc", _BLAS)):
            Path(folder, name).write_text(text)
        command = [*command, "op.cc", "blas.cc", "-o", "op.so", *libraries]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"})
        errors = re.findall(r"^\S+:\d+:\d+: (?:fatal )?error: (.*)", done.stderr, re.MULTILINE)
        if done.returncode and (not errors or any(sign in done.stderr for sign in _SIGNS_OF_EXHAUSTION)):
            raise failure.MachineError(f"a native op was not run, as {command[0]} failed: {done.stderr.strip()[-200:]}")
        if done.returncode:
            Path(folder, "op.error").write_text(errors[0][:160])
            Path(folder, "op.error").replace(error)
        else:
            Path(folder, "op.so").replace(library)
