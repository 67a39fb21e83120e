"""The looped Llama-style model, on one sequence, head by head and with no cache.

Every operation is analytic in the weights, so complex weights give exact complex-step derivatives. Real parts appear
only in shifts that cancel.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qualification.checkpoints.llama import Architecture, architecture

Tensor = NDArray[Any]  # float64 or complex128
Floats = NDArray[np.float64]
Weights = Mapping[str, Tensor]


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


def _attention(model: Architecture, weights: Weights, prefix: str, x: Tensor) -> Tensor:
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


def _layer(model: Architecture, weights: Weights, prefix: str, hidden: Tensor) -> Tensor:
    normed = _rms_norm(hidden, weights[f"{prefix}.input_layernorm.weight"], model.eps)
    hidden = hidden + _attention(model, weights, f"{prefix}.self_attn", normed)
    normed = _rms_norm(hidden, weights[f"{prefix}.post_attention_layernorm.weight"], model.eps)
    return np.asarray(hidden + _mlp(weights, f"{prefix}.mlp", normed))


def forward(config: Mapping[str, Any], weights: Weights, tokens: ArrayLike) -> Tensor:
    """Logits [S,V] for `tokens` [S], or values [S] if `weights` has a value head. Names are Hugging Face's."""
    model = architecture(config)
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
