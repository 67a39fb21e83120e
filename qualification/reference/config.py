"""The model's shape, from a Hugging Face `config.json`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TINY = Path(__file__).with_name("tiny.json")

# Options that change the forward pass. Ignoring one would build another model than the config describes.
UNSUPPORTED = (
    *("attention_bias", "attention_dropout", "mlp_bias", "qk_layernorm"),
    *("loop_share_kv", "loop_loss_weights", "skip_loop_final_norm"),
)


@dataclass(frozen=True)
class ModelConfig:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    loops: int
    rope_theta: float
    norm_eps: float
    tied: bool
    init_std: float
    pad_token: int | None
    eos_tokens: tuple[int, ...]

    def __post_init__(self) -> None:
        sizes = (self.vocab_size, self.hidden_size, self.intermediate_size, self.layers, self.kv_heads, self.loops)
        if not all(isinstance(size, int) and size > 0 for size in (*sizes, self.heads, self.head_dim)):
            raise ValueError("every size must be a positive integer")
        if self.heads % self.kv_heads or self.head_dim % 2:
            raise ValueError("the heads must be a multiple of the KV heads, and head_dim must be even")

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> ModelConfig:
        rope = fields.get("rope_parameters") or fields.get("rope_scaling") or {}
        refused = [name for name in UNSUPPORTED if fields.get(name)]
        if rope.get("rope_type", rope.get("type", "default")) != "default":
            refused.append("rope_scaling")
        if fields.get("hidden_act", "silu") != "silu":
            refused.append("hidden_act")
        if fields.get("model_type", "llama") not in ("llama", "nanbeige"):
            refused.append("model_type")
        if refused:
            raise ValueError(f"the reference model does not implement this {', '.join(refused)}")
        heads, eos = fields["num_attention_heads"], fields.get("eos_token_id")
        if eos is not None and not isinstance(eos, list):
            eos = [eos]
        return cls(
            vocab_size=fields["vocab_size"],
            hidden_size=fields["hidden_size"],
            intermediate_size=fields["intermediate_size"],
            layers=fields["num_hidden_layers"],
            heads=heads,
            kv_heads=fields.get("num_key_value_heads") or heads,
            head_dim=fields.get("head_dim") or fields["hidden_size"] // heads,
            loops=fields.get("num_loops", 1),
            rope_theta=float(rope.get("rope_theta", fields.get("rope_theta", 10000))),
            norm_eps=fields.get("rms_norm_eps", 1e-6),
            tied=fields.get("tie_word_embeddings", False),
            init_std=fields.get("initializer_range", 0.02),
            pad_token=fields.get("pad_token_id"),
            eos_tokens=tuple(eos or ()),
        )

    @classmethod
    def load(cls, path: Path) -> ModelConfig:
        try:
            return cls.from_dict(json.loads(path.read_bytes()))
        except KeyError as error:
            raise ValueError(f"{path}: {error} is missing") from None
        except (OSError, ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise ValueError(f"{path}: {error}") from None
