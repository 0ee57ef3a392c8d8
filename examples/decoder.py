import torch
from x_transformers import Decoder, TransformerWrapper


def get_model():
    layers = Decoder(dim=64, depth=1, heads=2, rotary_pos_emb=True)
    return TransformerWrapper(num_tokens=100, max_seq_len=32, attn_layers=layers)


def get_inputs():
    return (torch.randint(100, (2, 10)),)
