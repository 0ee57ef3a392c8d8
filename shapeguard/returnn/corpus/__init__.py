"""The built-in configs: small models in `models/`, every layer class in a number of situations, and modules."""

import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path

from shapeguard.core.case import BUILTIN, Config
from shapeguard.core.errors import UsageError
from shapeguard.returnn.corpus import frontend
from shapeguard.returnn.corpus.layers import SAMPLES
from shapeguard.returnn.corpus.situations import SITUATIONS
from shapeguard.settings.options import Mode
from shapeguard.system.files import publish, touch

_FOLDER = Path(__file__).parent


def is_part(name: str, part: str) -> bool:
    """Whether `builtin:layers/conv@sparse` is or lies in `builtin:layers/conv`, say."""
    part = part.rstrip("/")
    return name == part or part == BUILTIN or name.startswith((part + "/", part + "@"))


def select(part: str, cache: Path) -> Iterator[tuple[Config, list[Mode] | None]]:
    """The configs in a part of the corpus, each with its modes unless these are the default ones."""
    chosen = {name: item for name, item in texts().items() if is_part(name, part)}
    if not chosen:
        raise UsageError(
            f"{part} is no part of the built-in corpus. Try builtin:models, builtin:frontend or builtin:layers/CLASS."
        )
    for name, (text, modes) in chosen.items():
        # Each has a folder of its own, as a build mirrors the folder of its config and the one above.
        digest = hashlib.sha256(text).hexdigest()
        path = cache / "corpus" / digest[:2] / digest[2:32] / "builtin.config"
        if not path.is_file() or path.read_bytes() != text:
            publish(path, text, durable=False)
        touch(path.parent)
        yield Config(name, path), modes


@functools.cache
def texts() -> dict[str, tuple[bytes, list[Mode] | None]]:
    """Each config's text by its name. A sample is a config in each situation, so that none can hide another."""
    configs: dict[str, tuple[bytes, list[Mode] | None]] = {
        f"{BUILTIN}models/{path.stem}": (path.read_bytes(), None) for path in sorted(_FOLDER.glob("models/*.config"))
    }
    for sample in SAMPLES:
        stem = f"{BUILTIN}layers/{sample.layer_class}@{sample.variant}{'.' * bool(sample.variant)}"
        for name in sample.situations:
            situation = SITUATIONS[name]
            configs[stem + name] = situation.config(sample.layers).encode(), [situation.mode]
    for name, text in frontend.texts():
        # A sample's training differs from its evaluation by the train flag alone, which --values runs off and on.
        configs[f"{BUILTIN}frontend/{name}"] = text.encode(), ["train"]
    return configs
