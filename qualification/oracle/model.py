"""The looped Llama-style model, on one sequence, head by head and with no cache.

Every operation is analytic in the weights, so complex weights give exact complex-step derivatives. Real parts appear
only in shifts that cancel.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Tensor = NDArray[Any]  # float64 or complex128
Weights = Mapping[str, Tensor]

# Options that would change the answer. Ignoring one would blame a correct implementation.
_UNSUPPORTED = ("attention_bias", "mlp_bias", "qk_layernorm", "loop_share_kv", "loop_loss_weights")


@dataclass(frozen=True)
class _Architecture:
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


def _architecture(config: Mapping[str, Any]) -> _Architecture:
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
    return _Architecture(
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


def _widen(array: Tensor) -> Tensor:
    return np.asarray(array, dtype=np.complex128 if np.iscomplexobj(array) else np.float64)


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    """[S,in] through a weight stored as [out,in]."""
    return np.asarray(x @ _widen(weight).T)


def _rms_norm(x: Tensor, gain: Tensor, eps: float) -> Tensor:
    mean_square = (x * x).mean(axis=-1, keepdims=True)
    return np.asarray(_widen(gain) * x / np.sqrt(mean_square + eps))


def _silu(x: Tensor) -> Tensor:
    shift = np.maximum(x.real, 0.0)  # keeps both exponents at or below 0
    on, off = np.exp(x - shift), np.exp(-shift)
    return np.asarray(x * on / (on + off))


def _rotate(x: Tensor, theta: float) -> Tensor:
    """RoPE on one head [S,head_dim]; element j is paired with element j + head_dim/2."""
    positions, width = x.shape
    half = width // 2
    angles = np.outer(np.arange(positions), theta ** (-2.0 * np.arange(half) / width))  # [S,half]
    cos, sin = np.cos(angles), np.sin(angles)
    first, second = x[:, :half], x[:, half:]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Causal attention for one head; all four arrays are [S,head_dim]."""
    rows = []
    for position, query in enumerate(queries):
        scores = keys[: position + 1] @ query / np.sqrt(query.size)
        odds = np.exp(scores - scores.real.max())
        rows.append(odds @ values[: position + 1] / odds.sum())
    return np.stack(rows)


def _attention(model: _Architecture, weights: Weights, prefix: str, x: Tensor) -> Tensor:
    queries = np.split(_linear(x, weights[f"{prefix}.q_proj.weight"]), model.heads, axis=1)
    keys = np.split(_linear(x, weights[f"{prefix}.k_proj.weight"]), model.kv_heads, axis=1)
    values = np.split(_linear(x, weights[f"{prefix}.v_proj.weight"]), model.kv_heads, axis=1)
    outputs = []
    for head, query in enumerate(queries):
        shared = head // (model.heads // model.kv_heads)
        outputs.append(_attend(_rotate(query, model.theta), _rotate(keys[shared], model.theta), values[shared]))
    return _linear(np.concatenate(outputs, axis=1), weights[f"{prefix}.o_proj.weight"])


def _mlp(weights: Weights, prefix: str, x: Tensor) -> Tensor:
    gate = _silu(_linear(x, weights[f"{prefix}.gate_proj.weight"]))
    up = _linear(x, weights[f"{prefix}.up_proj.weight"])
    return _linear(gate * up, weights[f"{prefix}.down_proj.weight"])


def _layer(model: _Architecture, weights: Weights, prefix: str, hidden: Tensor) -> Tensor:
    normed = _rms_norm(hidden, weights[f"{prefix}.input_layernorm.weight"], model.eps)
    hidden = hidden + _attention(model, weights, f"{prefix}.self_attn", normed)
    normed = _rms_norm(hidden, weights[f"{prefix}.post_attention_layernorm.weight"], model.eps)
    return np.asarray(hidden + _mlp(weights, f"{prefix}.mlp", normed))


def forward(config: Mapping[str, Any], weights: Weights, tokens: ArrayLike) -> Tensor:
    """Logits [S,V] for `tokens` [S], or values [S] if `weights` has a value head. Names are Hugging Face's."""
    model = _architecture(config)
    embedding = weights["model.embed_tokens.weight"]
    hidden = _widen(embedding[np.asarray(tokens)])  # [S,hidden]
    for _ in range(model.loops):
        for index in range(model.layers):
            hidden = _layer(model, weights, f"model.layers.{index}", hidden)
        if model.loop_norm:
            hidden = _rms_norm(hidden, weights["model.norm.weight"], model.eps)
    if "output_layer.weight" in weights:
        return _linear(hidden, weights["output_layer.weight"])[:, 0]
    return _linear(hidden, embedding if model.tied else weights["lm_head.weight"])


def parameter_shapes(config: Mapping[str, Any], role: str) -> dict[str, tuple[int, ...]]:
    """Of the `actor` or the `critic`, each shared tensor once."""
    model = _architecture(config)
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
    model = _architecture(config)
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
