"""The looped transformer: Llama's layers, visited `loops` times, with the final norm after every loop.

Parameter names are Hugging Face's. Shapes: B sequences, S positions, H hidden, V vocabulary.
"""

from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from qualification.reference.config import ModelConfig

Rotation = tuple[Tensor, Tensor]


class CacheSlot:
    """The keys and values of one visit to one layer."""

    def __init__(self) -> None:
        self.past: tuple[Tensor, Tensor] | None = None

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.past:
            keys, values = torch.cat([self.past[0], keys], 2), torch.cat([self.past[1], values], 2)
        self.past = keys, values
        return self.past


class KVCache:
    """Each loop attends only to its own history, so there is a slot per visit, not per layer."""

    def __init__(self, config: ModelConfig) -> None:
        self.slots = [CacheSlot() for _ in range(config.loops * config.layers)]
        self.length = 0


class RMSNorm(nn.Module):
    def __init__(self, config: ModelConfig, **place: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(config.hidden_size, **place))
        self.eps = config.norm_eps

    def forward(self, hidden: Tensor) -> Tensor:
        wide = hidden.to(torch.promote_types(hidden.dtype, torch.float32))
        return self.weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)).to(hidden.dtype)


def rotation(config: ModelConfig, positions: Tensor, dtype: torch.dtype) -> Rotation:
    wide = torch.promote_types(dtype, torch.float32)
    exponents = torch.arange(0, config.head_dim, 2, device=positions.device, dtype=wide) / config.head_dim
    angles = positions.to(wide)[..., None] * (1.0 / config.rope_theta**exponents)
    return angles.cos().to(dtype), angles.sin().to(dtype)


def rotate(heads: Tensor, turn: Rotation) -> Tensor:
    (first, second), (cos, sin) = heads.chunk(2, -1), turn
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def same_sequence(positions: Tensor) -> Tensor:
    """[B,1,S,S]: whether two places of a packed row belong to one sequence."""
    sequence = (positions == 0).cumsum(1)
    return (sequence[:, :, None] == sequence[:, None])[:, None]


class Attention(nn.Module):
    def __init__(self, config: ModelConfig, **place: Any) -> None:
        super().__init__()
        self.head_dim, self.group = config.head_dim, config.heads // config.kv_heads
        self.q_proj = nn.Linear(config.hidden_size, config.heads * config.head_dim, bias=False, **place)
        self.k_proj = nn.Linear(config.hidden_size, config.kv_heads * config.head_dim, bias=False, **place)
        self.v_proj = nn.Linear(config.hidden_size, config.kv_heads * config.head_dim, bias=False, **place)
        self.o_proj = nn.Linear(config.heads * config.head_dim, config.hidden_size, bias=False, **place)

    def forward(self, hidden: Tensor, turn: Rotation, visible: Tensor, slot: CacheSlot | None) -> Tensor:
        queries, keys, values = (
            project(hidden).unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        queries, keys = rotate(queries, turn), rotate(keys, turn)
        if slot:
            keys, values = slot.extend(keys, values)
        keys, values = keys.repeat_interleave(self.group, 1), values.repeat_interleave(self.group, 1)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=visible)
        output: Tensor = self.o_proj(mixed.transpose(1, 2).flatten(2))
        return output


class MLP(nn.Module):
    def __init__(self, config: ModelConfig, **place: Any) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False, **place)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False, **place)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False, **place)

    def forward(self, hidden: Tensor) -> Tensor:
        output: Tensor = self.down_proj(functional.silu(self.gate_proj(hidden)) * self.up_proj(hidden))
        return output


class Layer(nn.Module):
    def __init__(self, config: ModelConfig, **place: Any) -> None:
        super().__init__()
        self.self_attn = Attention(config, **place)
        self.mlp = MLP(config, **place)
        self.input_layernorm = RMSNorm(config, **place)
        self.post_attention_layernorm = RMSNorm(config, **place)

    def forward(self, hidden: Tensor, turn: Rotation, visible: Tensor, slot: CacheSlot | None) -> Tensor:
        hidden = hidden + self.self_attn(self.input_layernorm(hidden), turn, visible, slot)
        output: Tensor = hidden + self.mlp(self.post_attention_layernorm(hidden))
        return output


class Trunk(nn.Module):
    def __init__(self, config: ModelConfig, recompute: bool, **place: Any) -> None:
        super().__init__()
        self.config, self.recompute = config, recompute
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, config.pad_token, **place)
        self.layers = nn.ModuleList(Layer(config, **place) for _ in range(config.layers))
        self.norm = RMSNorm(config, **place)

    def forward(self, tokens: Tensor, cache: KVCache | None = None, positions: Tensor | None = None) -> Tensor:
        """[B,S] tokens to [B,S,H] normalised states. In a packed row, `positions` [B,S] restart for each sequence."""
        past = cache.length if cache else 0
        seen = torch.arange(past + tokens.shape[1], device=tokens.device)
        visible = seen[past:, None] >= seen
        if positions is not None:
            visible = visible & same_sequence(positions)
        hidden: Tensor = self.embed_tokens(tokens)
        turn = rotation(self.config, seen[past:] if positions is None else positions[:, None], hidden.dtype)
        for loop in range(self.config.loops):
            for index, layer in enumerate(self.layers):
                if self.recompute and not cache and torch.is_grad_enabled():
                    hidden = checkpoint(layer, hidden, turn, visible, None, use_reentrant=False)
                else:
                    hidden = layer(hidden, turn, visible, cache and cache.slots[loop * len(self.layers) + index])
            hidden = self.norm(hidden)
        if cache:
            cache.length = len(seen)
        return hidden


class Actor(nn.Module):
    def __init__(
        self, config: ModelConfig, device: str = "cpu", dtype: torch.dtype = torch.float32, recompute: bool = False
    ) -> None:
        super().__init__()
        self.model = Trunk(config, recompute, device=device, dtype=dtype)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False, device=device, dtype=dtype)
        if config.tied:
            self.lm_head.weight = self.model.embed_tokens.weight

    def forward(self, tokens: Tensor, cache: KVCache | None = None, positions: Tensor | None = None) -> Tensor:
        """[B,S,V] logits."""
        logits: Tensor = self.lm_head(self.model(tokens, cache, positions))
        return logits


class Critic(nn.Module):
    def __init__(
        self, config: ModelConfig, device: str = "cpu", dtype: torch.dtype = torch.float32, recompute: bool = False
    ) -> None:
        super().__init__()
        self.model = Trunk(config, recompute, device=device, dtype=dtype)
        self.output_layer = nn.Linear(config.hidden_size, 1, bias=False, device=device, dtype=dtype)

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        """[B,S] values, in FP32 at least."""
        values: Tensor = self.output_layer(self.model(tokens, None, positions)).squeeze(-1)
        return values.to(torch.promote_types(values.dtype, torch.float32))


Role = TypeVar("Role", bound=Actor | Critic)


def blank(kind: type[Role], config: ModelConfig, device: str, dtype: torch.dtype, recompute: bool = False) -> Role:
    """With memory and no values, for a caller that has its own: drawing billions of numbers takes minutes."""
    module = kind(config, "meta", dtype, recompute).to_empty(device=device)
    if isinstance(module, Actor) and config.tied:
        module.lm_head.weight = module.model.embed_tokens.weight
    return cast(Role, module)


@torch.no_grad()
def initialise(module: nn.Module, config: ModelConfig, seed: int) -> None:
    """Draws on the CPU from a private generator, so that a seed gives the same weights on every device."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in module.named_parameters():
        if parameter.dim() > 1:
            deviation = 0.02 if name == "output_layer.weight" else config.init_std
            parameter.copy_(torch.randn(parameter.shape, generator=generator) * deviation)
        if name == "model.embed_tokens.weight" and config.pad_token is not None:
            parameter[config.pad_token] = 0
