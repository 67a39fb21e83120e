"""Makes each Transformers model that is loaded by name small and random, so that only its configuration is read."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch

from . import journal
from .patching import around

MARK = "qualify_miniature"
MAX_PARAMETERS = 200_000_000
HEADS, HEAD_WIDTH, INNER_WIDTH, EXPERTS = 4, 16, 128, 4
_LAYERS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers", "depth", "num_decoder_layers")
_LAYERS += ("encoder_layers", "decoder_layers")  # type: ignore[assignment]
_HEADS = ("num_attention_heads", "num_heads", "n_head", "n_heads", "encoder_attention_heads", "decoder_attention_heads")
_WIDTHS = ("hidden_size", "d_model", "n_embd", "dim", "embed_dim", "word_embed_proj_dim", "out_hidden_size")
_HEAD_WIDTHS = ("head_dim", "d_kv", "global_head_dim")
_LIMITS = {
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), EXPERTS),
    **dict.fromkeys(("num_experts_per_tok", "top_k_experts"), 2),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace", "num_kv_shared_layers"), 1),
    **dict.fromkeys(("d_ff", "n_inner", "hidden_dim", "q_lora_rank", "kv_lora_rank"), INNER_WIDTH),
}


def _depth(values: dict[str, Any], layers: int) -> int:
    """Enough for two layers, and for one of each kind."""
    kinds = [own for own in values.values() if isinstance(own, list) and len(own) == layers and isinstance(own[0], str)]
    pattern = values.get("sliding_window_pattern") or values.get("full_attention_interval")
    needed = [2, pattern if isinstance(pattern, int) else 0, *(own.index(kind) + 1 for own in kinds for kind in own)]
    return min(max(needed) + bool(values.get("num_kv_shared_layers")), layers)


def shrunk(values: dict[str, Any]) -> dict[str, Any]:
    """A configuration with the same vocabulary, kinds of layers and options."""
    small: dict[str, Any] = {
        key: shrunk(own) if key.endswith("_config") and isinstance(own, dict) else own for key, own in values.items()
    }
    small.pop("quantization_config", None)
    sizes = {key: own for key, own in values.items() if type(own) is int and own > 0}
    for key, layers in ((key, sizes[key]) for key in _LAYERS if key in sizes):
        small[key] = _depth(values, layers)
        per_layer = {name: own for name, own in values.items() if isinstance(own, list) and len(own) == layers}
        small.update({name: own[: small[key]] for name, own in per_layer.items() if "token" not in name and layers > 4})
    heads, width = (next((sizes[key] for key in keys if key in sizes), 0) for keys in (_HEADS, _WIDTHS))
    # Some rotary settings are given for each of a head's dimensions.
    keeps_heads = any(
        word in json.dumps(values, default=str) for word in ("mrope_section", "long_factor", "rope_head_dim")
    )
    limits = dict(_LIMITS, **{key: INNER_WIDTH for key in sizes if "intermediate_size" in key or "ffn_" in key})
    if heads and width:
        head_width = sizes.get("head_dim", width // heads) if keeps_heads else HEAD_WIDTH
        limits.update(dict.fromkeys(_HEADS, HEADS), **dict.fromkeys(_WIDTHS, min(heads, HEADS) * head_width))
        limits.update({} if keeps_heads else dict.fromkeys(_HEAD_WIDTHS, head_width), rotary_dim=head_width)
        groups = sizes.get("num_key_value_heads", heads)
        limits["num_key_value_heads"] = HEADS if groups == heads else 2 - min(heads, HEADS) % 2
    small.update({key: min(sizes[key], limit) for key, limit in limits.items() if key in sizes})
    return small


def _configuration(original: Callable[..., Any], kind: Any, config_dict: dict[str, Any], **named: Any) -> Any:
    """A checkpoint that the run itself saved is small already, and has weights to load."""
    return original(kind, config_dict if MARK in config_dict else {**shrunk(config_dict), MARK: True}, **named)


def _is_saved(name: Any) -> bool:
    with contextlib.suppress(OSError, TypeError, ValueError), open(os.path.join(name, "config.json"), "rb") as file:
        return MARK in json.load(file)
    return os.path.exists(os.path.join(str(name), "adapter_config.json"))


def _load(original: Callable[..., Any], kind: Any, name: Any = None, *arguments: Any, **named: Any) -> Any:
    """It is saved as its checkpoint's class and loaded as the program asks, so that a new head is still new."""
    name = named.pop("pretrained_model_name_or_path", name)
    if name is None or _is_saved(name):
        return original(kind, name, *arguments, **named)
    transformers = sys.modules["transformers"]
    hub = {key: named.pop(key) for key in ("revision", "subfolder", "token", "cache_dir") if key in named}
    config = kind.config_class.from_pretrained(name, **hub)
    saved_as = getattr(transformers, (config.architectures or [""])[0], kind)
    saved_as = saved_as if saved_as.config_class is kind.config_class else kind
    with torch.device("meta"):
        size = sum(own.numel() for own in saved_as(config).parameters())
    if size > MAX_PARAMETERS:
        raise ValueError(f"qualify cannot make a {config.model_type} smaller than {size:,} parameters")
    for key in ("quantization_config", "load_in_4bit", "load_in_8bit", "variant", "use_safetensors", "_commit_hash"):
        named.pop(key, None)
    # The weights may be mapped from the file, which then lasts as long as they do.
    with tempfile.TemporaryDirectory() as folder:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            model = saved_as(config)
        with contextlib.suppress(OSError):
            model.generation_config = transformers.GenerationConfig.from_pretrained(name, **hub)
            model.generation_config.do_sample |= model.generation_config.temperature not in (None, 1)
        dtype = vars(config).get("dtype") or vars(config).get("torch_dtype")
        model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype).save_pretrained(
            folder, is_main_process=True
        )
        loaded = original(kind, folder, *arguments, **named)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    model.name_or_path = model.config.name_or_path = str(name)
    journal.write("miniature", what=f"{config.model_type}, {size:,} parameters")
    return loaded


def attach_config(module: Any) -> None:
    if "miniature" in journal.settings()["experiments"]:
        around(module.PretrainedConfig, "from_dict", _configuration)


def attach_model(module: Any) -> None:
    if "miniature" in journal.settings()["experiments"]:
        around(module.PreTrainedModel, "from_pretrained", _load)
