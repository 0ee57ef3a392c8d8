"""Restores the names that old revisions and configs expect of numpy and Python, and that have moved since."""

from __future__ import annotations

import collections
import collections.abc
import inspect
from types import FrameType, ModuleType
from typing import Any, Mapping

from ..tracking import owners
from . import add_fallback

_ArgSpec = collections.namedtuple("_ArgSpec", "args varargs keywords defaults")


def install() -> None:
    import numpy

    names: dict[str, Any] = {kind.__name__: kind for kind in (bool, int, float, complex, object, str)}
    names.update(Inf=numpy.inf, Infinity=numpy.inf, infty=numpy.inf, NaN=numpy.nan, NAN=numpy.nan)
    names.update(float_=numpy.float64, string_=numpy.bytes_, unicode_=numpy.str_, product=numpy.prod)
    offer(numpy, names)
    offer(collections, {name: getattr(collections.abc, name) for name in collections.abc.__all__})
    offer(inspect, {"getargspec": lambda function: _ArgSpec(*inspect.getfullargspec(function)[:4])})


def offer(module: ModuleType, names: Mapping[str, Any]) -> None:
    def find(name: str, frame: FrameType) -> Any:
        # Installed packages probe for names to learn the version, and must get the truth.
        return None if owners.is_installed(frame.f_code.co_filename) else names.get(name)

    add_fallback(module, "old library names", find)
