"""Stands in for an absent vocabulary file with made-up labels. Their number is never guessed."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from ...failure import ProbeError
from ...standins import used
from . import eras

_SIZE_KEY = "vocab_size"


def install(config: Any) -> None:
    module = eras.vocabulary_module()
    usual = module.Vocabulary.__init__

    def initialize(self: Any, vocab_file: Any = None, *args: Any, **options: Any) -> None:
        if vocab_file and not os.path.exists(str(vocab_file)):
            special = [value for key, value in options.items() if key.endswith("_label") and isinstance(value, str)]
            size = options.get("num_labels") or _size(config, str(vocab_file))
            labels = list(dict.fromkeys([*special, "UNK", *(f"label{index}" for index in range(size))]))[:size]
            vocab_file = _write(repr({label: index for index, label in enumerate(labels)}))
        usual(self, vocab_file, *args, **options)

    module.Vocabulary.__init__ = initialize
    usual_bpe = module.BytePairEncoding.__init__

    def initialize_bpe(self: Any, vocab_file: Any, bpe_file: Any, *args: Any, **options: Any) -> None:
        if not os.path.exists(str(bpe_file)):
            bpe_file = _write("#version: 0.2\na b\n")
        usual_bpe(self, vocab_file, bpe_file, *args, **options)

    module.BytePairEncoding.__init__ = initialize_bpe


def _write(text: str) -> str:
    used.add("vocabularies")
    with tempfile.NamedTemporaryFile("w", delete=False) as file:
        file.write(text)
    return file.name


def _size(config: Any, path: str) -> int:
    """Return the size that `extern_data` gives beside this vocabulary, or that the user has set."""
    key = f"{_SIZE_KEY}.{os.path.basename(path)}"
    for data in (config.typed_value("extern_data") or config.typed_value("num_outputs") or {}).values():
        vocab = data.get("vocab") if isinstance(data, dict) else None
        if str(vocab.get("vocab_file") if isinstance(vocab, dict) else vocab) == path:
            size = data.get("dim") or getattr(data.get("sparse_dim"), "dimension", None)
            if size:
                return int(size)
    if config.has(key):
        return int(config.int(key, 0))
    raise ProbeError(f"the vocabulary {path} is absent, so its size is unknown; give it with --set {key}=N")
