"""Checkpoints and weight files. They give variables their values, which a snapshot does not hold."""

from __future__ import annotations

from typing import Any

from ....standins import used


def install() -> None:
    from returnn.tf import network

    def skip(*args: Any, **options: Any) -> None:
        used.add("checkpoints")

    network.CustomCheckpointLoader.__init__ = skip
    network.CustomCheckpointLoader.set_as_custom_init = skip
