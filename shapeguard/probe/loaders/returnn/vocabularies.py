"""Stands in for the absent files of a vocabulary with made-up labels. Their number is never guessed.

The revision's own classes still run. They get a made-up file, or a stub for the library that would read theirs.
"""

from __future__ import annotations

import os
import sys
import tempfile
import types
from typing import Any, Callable, Iterable, Iterator

from ...failure import ProbeError
from ...standins import newer_than_format_1, used
from . import eras

_SIZE_KEY = "vocab_size"
_FILE_OPTIONS = "vocab_file", "model_file", "huggingface_repo_dir"
# SentencePiece gives these the first ids, unless its training is told otherwise.
_SPECIAL = {"unknown_label": "<unk>", "bos_label": "<s>", "eos_label": "</s>"}


def install(config: Any) -> None:
    module = eras.vocabulary_module()
    usual = module.Vocabulary.__init__

    def initialize(self: Any, vocab_file: Any = None, *args: Any, **options: Any) -> None:
        if _is_absent(vocab_file):
            special = _named_labels(options)
            if _is_absent(options.get("special_symbols_via_file")):
                newer_than_format_1.add("special_symbols_via_file")
                options["special_symbols_via_file"], special = _write(repr(_SPECIAL)), [*_SPECIAL.values(), *special]
            labels = _labels([*special, "UNK"], options.get("num_labels") or _size(config, str(vocab_file)))
            vocab_file = _write(repr({label: index for index, label in enumerate(labels)}))
        usual(self, vocab_file, *args, **options)

    module.Vocabulary.__init__ = initialize
    usual_bpe = module.BytePairEncoding.__init__

    def initialize_bpe(self: Any, vocab_file: Any, bpe_file: Any, *args: Any, **options: Any) -> None:
        usual_bpe(
            self, vocab_file, _write("#version: 0.2\na b\n") if _is_absent(bpe_file) else bpe_file, *args, **options
        )

    module.BytePairEncoding.__init__ = initialize_bpe
    if hasattr(module, "SentencePieces"):
        _replace_library(module.SentencePieces, "model_file", "sentencepiece", config, _sentencepiece)
    if hasattr(module, "HuggingFaceTokenizer"):
        _replace_library(module.HuggingFaceTokenizer, "huggingface_repo_dir", "transformers", config, _transformers)


def _replace_library(cls: Any, option: str, library: str, config: Any, make_stub: Callable[[list[str]], Any]) -> None:
    """Give a vocabulary's constructor a stub for the library that it imports, if the file in `option` is absent."""
    usual = cls.__init__

    def initialize(self: Any, *args: Any, **options: Any) -> None:
        path = str(options.get(option) or "")
        # For transformers, a relative path may be the name of a model on a hub.
        if not _is_absent(path) or (library == "transformers" and not os.path.isabs(path)):
            usual(self, *args, **options)
            return
        used.add("vocabularies")
        newer_than_format_1.add(cls.__name__)
        real = sys.modules.get(library)
        sys.modules[library] = make_stub(_labels([*_SPECIAL.values(), *_named_labels(options)], _size(config, path)))
        try:
            usual(self, *args, **options)
        finally:
            del sys.modules[library]
            sys.modules.update({library: real} if real else {})

    cls.__init__ = initialize


class _Tokenizer:
    """Answers what RETURNN asks of a `SentencePieceProcessor`, and of a tokenizer of transformers."""

    unk_token_id, bos_token_id, eos_token_id, pad_token_id = 0, 1, 2, None

    def __init__(self, labels: list[str]) -> None:
        ids = {label: index for index, label in enumerate(labels)}
        self._labels = labels
        self.vocab_size = self.get_piece_size = self.GetPieceSize = labels.__len__
        self.id_to_piece = self.IdToPiece = self._convert_id_to_token = labels.__getitem__
        self.piece_to_id = self.PieceToId = self.convert_tokens_to_ids = lambda label: ids.get(label, 0)
        self.unk_id, self.bos_id, self.eos_id, self.pad_id = (lambda: 0), (lambda: 1), (lambda: 2), (lambda: -1)
        self.IsUnused = lambda index: not 0 <= index < len(labels)
        self.convert_ids_to_tokens = lambda indices: [labels[index] for index in indices]
        self.backend_tokenizer = types.SimpleNamespace(model=types.SimpleNamespace(dropout=None))

    def __len__(self) -> int:
        return len(self._labels)


def _sentencepiece(labels: list[str]) -> Any:
    return types.SimpleNamespace(SentencePieceProcessor=lambda **options: _Tokenizer(labels))


def _transformers(labels: list[str]) -> Any:
    loader = types.SimpleNamespace(from_pretrained=lambda *args, **options: _Tokenizer(labels))
    return types.SimpleNamespace(AutoTokenizer=loader)


def _is_absent(path: Any) -> bool:
    return bool(path) and not os.path.exists(str(path))


def _named_labels(options: dict[str, Any]) -> list[str]:
    """Return the labels that a vocabulary's options expect it to have."""
    single = (value for key, value in options.items() if key.endswith("_label"))
    symbols = (value for key in options if key.endswith("_symbols") for value in (options[key] or {}).values())
    return [label for label in (*single, *symbols) if isinstance(label, str)]


def _labels(first: Iterable[str], size: int) -> list[str]:
    return list(dict.fromkeys([*first, *(f"label{index}" for index in range(size))]))[:size]


def _write(text: str) -> str:
    used.add("vocabularies")
    with tempfile.NamedTemporaryFile("w", delete=False) as file:
        file.write(text)
    return file.name


def _size(config: Any, path: str) -> int:
    """Return the size that the config gives beside this vocabulary, or that the user has set."""
    key = f"{_SIZE_KEY}.{os.path.basename(path)}"
    for data in _data_options(config):
        vocab = data.get("vocab")
        if path in map(str, map(vocab.get, _FILE_OPTIONS) if isinstance(vocab, dict) else [vocab]):
            size = data.get("dim") or getattr(data.get("sparse_dim") or data.get("feature_dim"), "dimension", None)
            if size:
                return int(size)
    if config.has(key):
        return int(config.int(key, 0))
    raise ProbeError(f"the vocabulary {path} is absent, so its size is unknown; give it with --set {key}=N")


def _data_options(config: Any) -> Iterator[dict[str, Any]]:
    for setting in map(config.typed_value, ("extern_data", "num_outputs", "model_outputs")):
        yield from (data for data in setting.values() if isinstance(data, dict)) if isinstance(setting, dict) else ()
