"""The built-in configs: small models in `models/`, and samples of layers, losses, optimizers and the frontend."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from shapeguard.core.case import BUILTIN, Config, Mode, is_in_builtin_part
from shapeguard.core.errors import UsageError
from shapeguard.returnn.configtext import generated_config


class Entry(NamedTuple):
    text: str
    mode: Mode | None
    """None stands for the default ones."""
    since_format: int = 1
    """A config never changes, since users hold its golden. One that is added gets the current format."""


def select(part: str, cache: Path) -> Iterator[tuple[Config, Mode | None]]:
    """Yield the configs in a part of the corpus, each with its mode unless it has the default ones."""
    chosen = {name: item for name, item in texts().items() if is_in_builtin_part(name, part)}
    if not chosen:
        raise UsageError(
            f"{part} is not in the built-in corpus. Try builtin:models, builtin:frontend or builtin:layers/CLASS."
        )
    for name, (text, mode, since_format) in chosen.items():
        path = generated_config(text, cache / "corpus", "builtin.config").path
        loader = "frontend" if name.startswith(f"{BUILTIN}frontend/") else "netdict"
        yield Config(name, path, loaders=(loader,), since_format=since_format), mode


@functools.cache
def texts() -> dict[str, Entry]:
    """Return each config by name. Each sample in each situation is a config, so none hides another."""
    from shapeguard.returnn.corpus import frontend, functions, layers, situations, training

    models = sorted(Path(__file__).parent.glob("models/*.config"))
    configs = {f"models/{path.stem}": Entry(path.read_text("utf-8"), None) for path in models}
    for sample in layers.SAMPLES:
        for name in sample.situations:
            situation = situations.SITUATIONS[name]
            configs[sample.config_name(name)] = Entry(
                situation.config(sample.layers), situation.mode, sample.since_format
            )
    configs.update((name, Entry(text, "train", 2)) for name, text in training.texts())
    # A sample's training differs from its evaluation by the train flag alone, which --values runs off and on.
    configs.update((f"frontend/{name}", Entry(text, "train")) for name, text in frontend.texts())
    configs.update((f"frontend/{name}", Entry(text, "train", 2)) for name, text in functions.texts())
    return {BUILTIN + name: config for name, config in configs.items()}
