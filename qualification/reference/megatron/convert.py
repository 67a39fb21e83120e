"""Parameter names and layouts, between Hugging Face and Megatron's local layers. Both ways are exact."""

from collections.abc import Mapping

import torch
from torch import Tensor

from qualification.reference.config import ModelConfig

EMBEDDING = "embedding.word_embeddings.weight"
_WHOLE = {"model.embed_tokens.weight": EMBEDDING, "model.norm.weight": "decoder.final_layernorm.weight"}
_HEADS = {"lm_head.weight": "output_layer.weight", "output_layer.weight": "value_head.weight"}
_PER_LAYER = {
    "input_layernorm": "input_layernorm",
    "post_attention_layernorm": "pre_mlp_layernorm",
    "self_attn.o_proj": "self_attention.linear_proj",
    "mlp.down_proj": "mlp.linear_fc2",
}
_BY_TOKEN = (EMBEDDING, "output_layer.weight")


def _renames(config: ModelConfig) -> dict[str, str]:
    layers = {
        f"model.layers.{layer}.{ours}.weight": f"decoder.layers.{layer}.{theirs}.weight"
        for layer in range(config.layers)
        for ours, theirs in _PER_LAYER.items()
    }
    return {**_WHOLE, **_HEADS, **layers}


def _fusions(config: ModelConfig) -> dict[str, tuple[int, dict[str, int]]]:
    """By fused tensor: how many groups it interleaves, and each part's rows in one group."""
    queries = config.heads // config.kv_heads * config.head_dim
    fusions = {}
    for layer in range(config.layers):
        ours, theirs = f"model.layers.{layer}", f"decoder.layers.{layer}"
        attention = {
            f"{ours}.self_attn.{part}_proj.weight": config.head_dim if part != "q" else queries for part in "qkv"
        }
        gated = {f"{ours}.mlp.{part}_proj.weight": config.intermediate_size for part in ("gate", "up")}
        fusions[f"{theirs}.self_attention.linear_qkv.weight"] = (config.kv_heads, attention)
        fusions[f"{theirs}.mlp.linear_fc1.weight"] = (1, gated)
    return fusions


def to_megatron(weights: Mapping[str, Tensor], config: ModelConfig, padded_vocab: int) -> dict[str, Tensor]:
    converted = {theirs: weights[ours] for ours, theirs in _renames(config).items() if ours in weights}
    for name in converted.keys() & _BY_TOKEN:
        converted[name] = torch.nn.functional.pad(converted[name], (0, 0, 0, padded_vocab - config.vocab_size))
    for name, (groups, parts) in _fusions(config).items():
        converted[name] = torch.cat([weights[part].unflatten(0, (groups, -1)) for part in parts], 1).flatten(0, 1)
    return converted


def from_megatron(weights: Mapping[str, Tensor], config: ModelConfig) -> dict[str, Tensor]:
    converted = {
        ours: weights[theirs][: config.vocab_size] if theirs in _BY_TOKEN else weights[theirs]
        for ours, theirs in _renames(config).items()
        if theirs in weights
    }
    for name, (groups, parts) in _fusions(config).items():
        pieces = weights[name].unflatten(0, (groups, -1)).split(list(parts.values()), 1)
        converted.update({part: piece.flatten(0, 1) for part, piece in zip(parts, pieces, strict=True)})
    return converted
