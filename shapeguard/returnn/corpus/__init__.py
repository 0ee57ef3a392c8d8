"""The built-in configs: small models in `models/`, every layer class in a number of situations, and modules."""

import functools
from collections.abc import Iterator
from pathlib import Path

from shapeguard.core.case import BUILTIN, Config, Mode, is_in_builtin_part
from shapeguard.core.errors import UsageError
from shapeguard.returnn.configtext import generated_config


def select(part: str, cache: Path) -> Iterator[tuple[Config, Mode | None]]:
    """Yield the configs in a part of the corpus, each with its mode unless it has the default ones."""
    chosen = {name: item for name, item in texts().items() if is_in_builtin_part(name, part)}
    if not chosen:
        raise UsageError(
            f"{part} is not in the built-in corpus. Try builtin:models, builtin:frontend or builtin:layers/CLASS."
        )
    for name, (text, mode) in chosen.items():
        path = generated_config(text, cache / "corpus", "builtin.config").path
        yield Config(name, path, loaders=("frontend" if name.startswith(f"{BUILTIN}frontend/") else "netdict",)), mode


@functools.cache
def texts() -> dict[str, tuple[str, Mode | None]]:
    """Return each config's text and mode by name. Each sample in each situation is a config, so none hides another."""
    from shapeguard.returnn.corpus import frontend, layers, situations

    models = sorted(Path(__file__).parent.glob("models/*.config"))
    configs: dict[str, tuple[str, Mode | None]] = {
        f"models/{path.stem}": (path.read_text("utf-8"), None) for path in models
    }
    for sample in layers.SAMPLES:
        for name in sample.situations:
            situation = situations.SITUATIONS[name]
            configs[sample.config_name(name)] = situation.config(sample.layers), situation.mode
    for name, text in frontend.texts():
        # A sample's training differs from its evaluation by the train flag alone, which --values runs off and on.
        configs[f"frontend/{name}"] = text, "train"
    return {BUILTIN + name: config for name, config in configs.items()}
