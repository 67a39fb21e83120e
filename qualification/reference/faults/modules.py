"""Models that are not the one their config describes."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from qualification.reference.faults.planting import Original, after, fault, replace
from qualification.reference.model import draft, transformer
from qualification.reference.model.transformer import Critic, KVCache, Trunk


@fault
def one_loop() -> None:
    after(Trunk, "__init__", lambda self: setattr(self, "config", dataclasses.replace(self.config, loops=1)))


@fault
def detach_first_loop() -> None:
    after(
        Trunk, "__init__", lambda self: self.layers[0].register_forward_pre_hook(lambda _, a: (a[0].detach(), *a[1:]))
    )


@fault
def interleaved_rotation() -> None:
    def rotate(original: Original, heads: Tensor, turn: Any) -> Any:
        return original(torch.cat([heads[..., ::2], heads[..., 1::2]], -1), turn)

    replace(transformer, "rotate", rotate)


@fault
def swap_loop_caches() -> None:
    def forward(original: Original, self: Trunk, tokens: Tensor, cache: KVCache | None = None, *rest: Any) -> Any:
        if cache:
            cache.slots = cache.slots[len(self.layers) :] + cache.slots[: len(self.layers)]
        return original(self, tokens, cache, *rest)

    replace(Trunk, "forward", forward)


@fault
def attend_across_packing() -> None:
    replace(transformer, "same_sequence", lambda same, positions: torch.ones_like(same(positions)))


@fault
def recompute_without_gradients() -> None:
    replace(
        transformer,
        "checkpoint",
        lambda _, layer, hidden, *rest, **__: hidden + (layer(hidden, *rest) - hidden).detach(),
    )


@fault
def value_head_bias() -> None:
    """On the meta device alone, where parameters are counted."""

    def add(self: Critic) -> None:
        if self.output_layer.weight.is_meta:
            self.output_layer.bias = torch.nn.Parameter(torch.zeros(1, device="meta"))

    after(Critic, "__init__", add)


@fault
def export_shifted_features() -> None:
    replace(draft.Round, "features", lambda features, self, sequences: features(self, sequences).roll(1, 0))
