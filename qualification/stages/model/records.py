"""What reference/inspection.py measures. Numbers are flat lists, with None for whatever is not finite."""

import msgspec

Numbers = list[float | None]


class Layout(msgspec.Struct, frozen=True):
    shapes: dict[str, list[int]]
    layers: int
    visits: int | None
    allocated: int


class Pass(msgspec.Struct, frozen=True):
    outputs: Numbers
    slopes: dict[str, tuple[float | None, float | None]]
    """By parameter: the gradient along the parameter's own values reversed, and the gradient's length."""


class Variants(msgspec.Struct, frozen=True):
    packed: list[Numbers]
    recomputed: Pass
    cached: Numbers | None = None


class Converted(msgspec.Struct, frozen=True):
    outputs: Numbers
    row_starts: dict[str, list[int]]
    """Each Megatron row's first element, when all elements are numbered from 1 in the order of Hugging Face's names."""
    changed: list[str]


class RealWeights(msgspec.Struct, frozen=True):
    gap: float | None
    size: float | None
    logits: int


class Seen(msgspec.Struct, frozen=True):
    layouts: dict[str, Layout]
    cuda: bool
    passes: dict[str, Pass] = {}
    variants: dict[str, Variants] = {}
    exported: Numbers | None = None
    megatron: dict[str, Converted] = {}
    transformers: RealWeights | None = None
