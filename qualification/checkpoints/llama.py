"""What a Llama-style config implies: its sizes, and the tensors that a checkpoint of it holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# Options that would change the answer. Ignoring one would blame a correct implementation.
_UNSUPPORTED = ("attention_bias", "mlp_bias", "qk_layernorm", "loop_share_kv", "loop_loss_weights")


@dataclass(frozen=True)
class Architecture:
    hidden: int
    layers: int
    loops: int
    heads: int
    kv_heads: int
    head_dim: int
    theta: float
    eps: float
    tied: bool
    loop_norm: bool


def architecture(config: Mapping[str, Any]) -> Architecture:
    rope = config.get("rope_parameters") or {}
    unsupported = [name for name in _UNSUPPORTED if config.get(name)]
    if config.get("hidden_act", "silu") != "silu":
        unsupported.append("hidden_act")
    for name in ("rope_parameters", "rope_scaling"):
        settings = config.get(name) or {}
        if settings.get("rope_type", settings.get("type", "default")) != "default":
            unsupported.append(name)
    if unsupported:
        raise ValueError(f"the oracle does not model this config's {', '.join(unsupported)}")
    hidden, heads = config["hidden_size"], config["num_attention_heads"]
    return Architecture(
        hidden=hidden,
        layers=config["num_hidden_layers"],
        loops=config.get("num_loops", 1),
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_dim=config.get("head_dim") or hidden // heads,
        theta=float(rope.get("rope_theta") or config.get("rope_theta") or 10000),
        eps=config.get("rms_norm_eps", 1e-6),
        tied=config.get("tie_word_embeddings", False),
        loop_norm=not config.get("skip_loop_final_norm", False),
    )


def parameter_shapes(config: Mapping[str, Any], role: str) -> dict[str, tuple[int, ...]]:
    """Of the `actor` or the `critic`, each shared tensor once."""
    model = architecture(config)
    hidden, inner = model.hidden, config["intermediate_size"]
    queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim
    layer: dict[str, tuple[int, ...]] = {
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
        "input_layernorm": (hidden,),
        "post_attention_layernorm": (hidden,),
    }
    shapes = {f"model.layers.{index}.{name}": shape for index in range(model.layers) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens": (config["vocab_size"], hidden), "model.norm": (hidden,)}
    if role == "critic" or not model.tied:
        shapes |= {"output_layer": (1, hidden)} if role == "critic" else {"lm_head": (config["vocab_size"], hidden)}
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def parameter_counts(config: Mapping[str, Any]) -> dict[str, int]:
    """Parameters of the `actor` and the `critic`, the number of distinct `layers`, and layer `visits` per token."""
    model = architecture(config)
    attention = 2 * (model.heads + model.kv_heads) * model.head_dim * model.hidden  # q and o, k and v
    mlp = 3 * config["intermediate_size"] * model.hidden
    norm = model.hidden
    embedding = config["vocab_size"] * model.hidden
    trunk = embedding + model.layers * (attention + mlp + 2 * norm) + norm
    return {
        "actor": trunk + (0 if model.tied else embedding),
        "critic": trunk + model.hidden,
        "layers": model.layers,
        "visits": model.layers * model.loops,
    }
