"""A model file for the benchmark: a small Gemma, whose activation changed in transformers 4.39.0."""

from typing import Any

import torch
from transformers import GemmaConfig, GemmaForCausalLM


def get_model() -> Any:
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
    sizes = {"vocab_size": 97, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    return GemmaForCausalLM(
        GemmaConfig(**heads, **sizes, max_position_embeddings=64, hidden_act="gelu", use_cache=False)
    )


def get_inputs() -> dict[str, Any]:
    return {"input_ids": torch.arange(24).reshape(2, 12) * 7 % 97}
