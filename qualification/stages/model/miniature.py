"""A model with the structure of a config and almost none of its size, and fixed weights for it.

Evidence holds the miniature's config and not its weights, so the way they are made here is part of its format.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from qualification.checkpoints import llama
from qualification.io.messages import InputError
from qualification.stages.model.oracle import Floats

VOCABULARY = 13  # Megatron pads it.
TOKENS = [3, 11, 2, 7, 7, 12, 5, 9]
PIECES = [[4, 2, 9], [6, 12, 3, 8, 5], [10, 7]]
MAX_LAYERS, MAX_LOOPS = 10_000, 64
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
_OPTIONAL_SIZES = ("num_key_value_heads", "head_dim", "num_loops")


def check(config: Any, source: object) -> None:
    if not isinstance(config, dict):
        raise InputError(f"{source}: expected a JSON object")
    for key in (*_SIZES, *(key for key in _OPTIONAL_SIZES if config.get(key) is not None)):
        if type(config.get(key)) is not int or not 0 < config[key] < 1 << 31:
            raise InputError(f"{source}: `{key}` must be a positive integer, and is {config.get(key, 'absent')}")
    if config["num_hidden_layers"] > MAX_LAYERS or (config.get("num_loops") or 1) > MAX_LOOPS:
        raise InputError(f"{source}: more than the limit of {MAX_LAYERS:,} layers or {MAX_LOOPS} loops")
    if config["num_attention_heads"] % (config.get("num_key_value_heads") or 1):
        raise InputError(f"{source}: `num_attention_heads` must be a multiple of `num_key_value_heads`")


def unsupported(config: Mapping[str, Any]) -> str:
    """Why the oracle cannot answer for this config, or nothing."""
    if config.get("model_type", "llama") not in ("llama", "nanbeige"):
        return f"the oracle knows Llama and looped Llama models, not {config['model_type']}"
    if config.get("skip_loop_final_norm"):
        return "implementations disagree on what `skip_loop_final_norm` means"
    try:
        llama.parameter_counts(config)
    except (ValueError, TypeError, AttributeError) as error:
        return str(error)
    return ""


def of(config: Mapping[str, Any]) -> dict[str, Any]:
    """It keeps the loops, tying, rotation, epsilon and grouping, and whether the heads add up to the hidden size."""
    heads = config["num_attention_heads"]
    groups = config.get("num_key_value_heads") or heads
    small_heads = min(groups, 2) * min(heads // groups, 3)
    square = (config.get("head_dim") or config["hidden_size"] // heads) * heads == config["hidden_size"]
    return {
        **config,
        "vocab_size": VOCABULARY,
        "hidden_size": small_heads * (8 if square else 6),
        "intermediate_size": 20,
        "num_hidden_layers": min(config["num_hidden_layers"], 2),
        "num_attention_heads": small_heads,
        "num_key_value_heads": min(groups, 2),
        "head_dim": 8,
        "attention_dropout": 0.0,
        "pad_token_id": None if config.get("pad_token_id") is None else 0,
        "bos_token_id": None,
        "eos_token_id": 1,
    }


def weights(small: Mapping[str, Any], role: str) -> dict[str, Floats]:
    made = {}
    for name, shape in llama.parameter_shapes(small, role).items():
        noise = np.frombuffer(hashlib.shake_256(name.encode()).digest(math.prod(shape)), np.int8).reshape(shape) / 128
        # The embedding is small, so that the norm's epsilon counts.
        scale = 1 / 64 if "embed" in name else 1.5 / math.sqrt(shape[-1])
        made[name] = (1 + noise / 2 if len(shape) == 1 else noise * scale).astype(np.float32).astype(np.float64)
    return made
