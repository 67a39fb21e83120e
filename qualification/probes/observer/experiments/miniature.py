"""Makes each Transformers model that is loaded by name small and random, so that only its configuration is read."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..listener import Listener, guarded
from ..patching import Hook
from ..settings import MINIATURE

MARK = "qualify_miniature"
MAX_PARAMETERS = 200_000_000
HEADS, HEAD_WIDTH, INNER_WIDTH, EXPERTS = 4, 16, 128, 4
_LAYERS = (
    *("num_hidden_layers", "num_layers", "n_layer", "n_layers", "depth"),
    *("num_decoder_layers", "encoder_layers", "decoder_layers"),
)
_HEADS = ("num_attention_heads", "num_heads", "n_head", "n_heads", "encoder_attention_heads", "decoder_attention_heads")
_WIDTHS = ("hidden_size", "d_model", "n_embd", "dim", "embed_dim", "word_embed_proj_dim", "out_hidden_size")
_HEAD_WIDTHS = ("head_dim", "d_kv", "global_head_dim")
_LIMITS = {
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), EXPERTS),
    **dict.fromkeys(("num_experts_per_tok", "top_k_experts"), 2),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace", "num_kv_shared_layers"), 1),
    **dict.fromkeys(("d_ff", "n_inner", "hidden_dim", "q_lora_rank", "kv_lora_rank"), INNER_WIDTH),
}
# Rotary settings that are given for each of a head's dimensions.
_PER_DIMENSION = ("mrope_section", "long_factor", "rope_head_dim")
_FOR_THE_HUB = ("revision", "subfolder", "token", "cache_dir")
_FOR_REAL_WEIGHTS = (
    "quantization_config",
    "load_in_4bit",
    "load_in_8bit",
    "variant",
    "use_safetensors",
    "_commit_hash",
)


@dataclass
class Shrunk(Event):
    event = "miniature"
    what: str


def _depth(per_layer: dict[str, list[Any]], values: dict[str, Any], layers: int) -> int:
    """Enough for two layers, and for one of each kind."""
    needed = [2]
    pattern = values.get("sliding_window_pattern") or values.get("full_attention_interval")
    if isinstance(pattern, int):
        needed.append(pattern)
    for kinds in per_layer.values():
        if isinstance(kinds[0], str):
            needed += [kinds.index(kind) + 1 for kind in kinds]
    return min(max(needed) + bool(values.get("num_kv_shared_layers")), layers)


def _limits(values: dict[str, Any], sizes: dict[str, int]) -> dict[str, int]:
    limits = dict(_LIMITS, **{key: INNER_WIDTH for key in sizes if "intermediate_size" in key or "ffn_" in key})
    heads, width = (next((sizes[key] for key in keys if key in sizes), 0) for keys in (_HEADS, _WIDTHS))
    if not heads or not width:
        return limits
    if any(word in json.dumps(values, default=str) for word in _PER_DIMENSION):
        head_width = sizes.get("head_dim", width // heads)
    else:
        head_width = HEAD_WIDTH
        limits.update(dict.fromkeys(_HEAD_WIDTHS, head_width))
    limits.update(dict.fromkeys(_HEADS, HEADS), rotary_dim=head_width)
    limits.update(dict.fromkeys(_WIDTHS, min(heads, HEADS) * head_width))
    is_grouped = sizes.get("num_key_value_heads", heads) != heads
    limits["num_key_value_heads"] = 2 - min(heads, HEADS) % 2 if is_grouped else HEADS
    return limits


def shrunk(values: dict[str, Any]) -> dict[str, Any]:
    """A configuration with the same vocabulary, kinds of layers and options."""
    small = {key: value for key, value in values.items() if key != "quantization_config"}
    for key, value in small.items():
        if key.endswith("_config") and isinstance(value, dict):
            small[key] = shrunk(value)
    sizes = {key: value for key, value in values.items() if type(value) is int and value > 0}
    for key, layers in ((key, sizes[key]) for key in _LAYERS if key in sizes):
        per_layer = {name: value for name, value in values.items() if isinstance(value, list) and len(value) == layers}
        small[key] = _depth(per_layer, values, layers)
        if layers > 4:
            small.update({name: value[: small[key]] for name, value in per_layer.items() if "token" not in name})
    small.update({key: min(sizes[key], limit) for key, limit in _limits(values, sizes).items() if key in sizes})
    return small


def _is_saved(name: Any) -> bool:
    with contextlib.suppress(OSError, TypeError, ValueError), open(os.path.join(name, "config.json"), "rb") as file:
        return MARK in json.load(file)
    return os.path.exists(os.path.join(str(name), "adapter_config.json"))


class Miniature(Listener):
    def is_wanted(self) -> bool:
        return MINIATURE in self.observer.settings.experiments

    def attach(self) -> None:
        self.observer.imports.after("torch", self._note_torch)

    def _note_torch(self, torch: Any) -> None:
        self._register_parameter = torch.nn.Module.register_parameter

    @contextlib.contextmanager
    def _with_values(self, torch: Any) -> Iterator[None]:
        """A rank that will be sent its weights builds its model empty, by a default device or by Accelerate's patch."""
        patched, torch.nn.Module.register_parameter = torch.nn.Module.register_parameter, self._register_parameter
        try:
            with torch.device("cpu"):
                yield
        finally:
            torch.nn.Module.register_parameter = patched

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("transformers.configuration_utils:PretrainedConfig.from_dict", self._configure)
        yield Hook("transformers.modeling_utils:PreTrainedModel.from_pretrained", self._load)

    def _configure(self, original: Callable[..., Any], kind: Any, /, config_dict: dict[str, Any], **named: Any) -> Any:
        if MARK in config_dict:  # A checkpoint that the run itself saved is small already, and has weights to load.
            return original(kind, config_dict, **named)
        original(
            kind, copy.deepcopy(config_dict), **copy.deepcopy(named)
        )  # If even this is refused, that is the program's.
        return self._configure_small(original, kind, config_dict, named)

    @guarded
    def _configure_small(self, original: Callable[..., Any], kind: Any, values: Any, named: dict[str, Any]) -> Any:
        return original(kind, {**shrunk(values), MARK: True}, **named)

    def _load(self, original: Callable[..., Any], kind: Any, name: Any = None, /, *arguments: Any, **named: Any) -> Any:
        name = named.pop("pretrained_model_name_or_path", name)
        if name is None or _is_saved(name):
            return original(kind, name, *arguments, **named)
        hub = {key: named.pop(key) for key in _FOR_THE_HUB if key in named}
        named = {key: value for key, value in named.items() if key not in _FOR_REAL_WEIGHTS}
        config = kind.config_class.from_pretrained(name, **hub)
        # The weights may be mapped from the file, which then lasts as long as they do.
        with tempfile.TemporaryDirectory() as folder:
            size = self._save_random(kind, config, folder, name, hub)
            loaded = original(kind, folder, *arguments, **named)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.name_or_path = model.config.name_or_path = str(name)
        self.observer.journal.write(Shrunk(f"{config.model_type}, {size:,} parameters"))
        return loaded

    @guarded
    def _save_random(self, kind: Any, config: Any, folder: str, name: Any, hub: dict[str, Any]) -> int:
        """It is saved as its checkpoint's class, so that a new head is still new when it is loaded. Returns its size."""
        import torch  # A program may read a configuration without it.

        transformers = sys.modules["transformers"]
        saved_as = getattr(transformers, (config.architectures or [""])[0], kind)
        if saved_as.config_class is not kind.config_class:
            saved_as = kind
        with torch.device("meta"):
            size: int = sum(parameter.numel() for parameter in saved_as(config).parameters())
        if size > MAX_PARAMETERS:
            raise ValueError(f"qualify cannot make a {config.model_type} smaller than {size:,} parameters")
        with torch.random.fork_rng(devices=[]), self._with_values(torch):
            torch.default_generator.manual_seed(0)
            model = saved_as(config)
        dtype = vars(config).get("dtype") or vars(config).get("torch_dtype")
        model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
        model.should_save_on_this_rank = lambda *_: True  # Newer releases would save on the first rank alone.
        model.save_pretrained(folder, is_main_process=True)
        with contextlib.suppress(OSError):  # It has none.
            # As they are, since `save_pretrained` refuses some settings for generation that can be loaded.
            generation = transformers.GenerationConfig.from_pretrained(name, **hub)
            generation.to_json_file(os.path.join(folder, "generation_config.json"))
        return size
