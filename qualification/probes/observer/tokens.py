"""One pass of a model over token ids. Ids, masks and positions are known by what they hold, not by their names."""

from __future__ import annotations

import collections
import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import tensors

_LAST_OUTPUTS, _OUTER_CALLS, _MOST_TYPES = 12, 4, 3
_MOST_PADDING = 4096


def _is_one_run(mask: Tensor) -> bool:
    """Every row has ones, and no gap between them."""
    return bool(((mask[:, 1:] & ~mask[:, :-1]).sum(1) + mask[:, 0]).eq(1).all())


def _hides_only_padding(mask: Tensor, ids: Tensor) -> bool:
    """The two edges may have other tokens, as when a collator pads on the left what a sampler padded on the right."""
    before = mask.cumsum(1) == 0
    return all(len(ids[edge].unique()) < 2 for edge in (before, ~mask & ~before))


def _counts_up(ids: Tensor) -> bool:
    return ids.shape[1] > 2 and bool((ids == torch.arange(ids.shape[1], device=ids.device)).all())


def are_words(table: Any, ids: Tensor) -> bool:
    """As against positions, or a few types."""
    return table_size(table)[0] > _MOST_TYPES and not _counts_up(ids)


def _looked_up(module: Any, inputs: Any, output: Any) -> Any:
    """The ids, if this module is a table that gives a row of its weight for each. Megatron's is no `nn.Embedding`."""
    ids = inputs[0][0] if inputs[0] else None
    if isinstance(module, torch.nn.Embedding):
        return ids
    if type(ids) is not Tensor or ids.is_floating_point():
        return None
    weight = module._parameters.get("weight")
    is_table = weight is not None and weight.dim() == 2 and isinstance(output, Tensor)
    if not is_table or output.shape[-1:] != weight.shape[1:]:
        return None
    # With sequence parallelism, Megatron's gives each rank only a part of the positions.
    return ids if output.shape[:-1] == ids.shape or hasattr(module, "num_embeddings") else None


def table_size(table: Any) -> tuple[int, int]:
    """Its rows, also where a rank holds only some of them, and their width."""
    if isinstance(table, torch.nn.Embedding):
        return table.num_embeddings, table.embedding_dim
    return getattr(table, "num_embeddings", len(table.weight)), table.weight.shape[-1]


def spans_vocabulary(width: int, table: Any, drawn_from: set[int]) -> bool:
    """Whether so many scores are one for each word. A trainer may pad its table, and so have more than a sampler."""
    if width in drawn_from:
        return True
    return width == table_size(table)[0] and any(0 < width - words < _MOST_PADDING for words in drawn_from)


def _are_offsets(values: Tensor, tokens: int) -> bool:
    """Of the sequences in a packed row: they rise from zero to the number of its tokens."""
    if values.dim() != 1 or len(values) < 2 or values.dtype not in (torch.int32, torch.int64):
        return False
    return bool(values[0] == 0 and values[-1] == tokens and (values[1:] >= values[:-1]).all())


@dataclass
class Layout:
    """What a model was told of one sequence besides its ids. Places count from its first token."""

    hidden: list[int]
    """Those within it that the mask hides."""
    first_position: int | None
    """What a table of learned positions was asked for its first token."""
    jumps: list[int]
    """Those whose position is not one more than that of the token before."""


def _rises(values: Tensor) -> bool:
    """Whether it looks like positions: most steps to a greater value are by one."""
    steps = values[:, 1:].long() - values[:, :-1].long()
    return int(steps.eq(1).sum()) > max(4 * int(steps.gt(1).sum()), len(values))


class Pass:
    def __init__(self) -> None:
        self.ids: Any = None
        self.embedding: Any = None
        self.two_sided = False
        """Other ids of the same shape were embedded too, as a decoder's may be."""
        self.outputs: collections.deque[tuple[Any, Tensor]] = collections.deque(maxlen=_LAST_OUTPUTS)
        self.calls: dict[int, tuple[Any, Any]] = {}
        """By depth, the outer modules that hold the embedding, with their inputs."""
        self._inside = 0
        self._learned_positions: Any = None

    def note(self, module: Any, inputs: Any, output: Any, depth: int, keep_trained: bool) -> None:
        """After each module. An output that needs a gradient is kept only with `keep_trained`."""
        ids = _looked_up(module, inputs, output)
        if type(ids) is Tensor and ids.dim() == 2 and ids.numel() and tensors.local(ids) is not None:
            if self.ids is None and are_words(module, ids):
                self.ids, self.embedding, self._inside = ids, module, depth
            elif self.ids is not None and module.weight is self.embedding.weight and ids.shape == self.ids.shape:
                self.two_sided = True
            elif self.ids is not None and ids.shape[1] == self.ids.shape[1] and self._learned_positions is None:
                self._learned_positions = ids if len(ids) in (1, len(self.ids)) and _rises(ids) else None
        elif self.ids is not None and depth < self._inside:
            self._inside = depth
            if depth < _OUTER_CALLS:
                self.calls[depth] = (module, inputs)
        if self.ids is not None and type(output) is Tensor and (keep_trained or not output.requires_grad):
            self.outputs.append((module, output))

    def release_tensors(self) -> None:
        """Keeps only the ids, the mask, and the type and width of each output, so that the program can free the rest."""
        emptied = ((module, output.new_empty(0, *output.shape[-1:])) for module, output in self.outputs)
        self.outputs = collections.deque(emptied)
        _ = (
            self.given_mask,
            self._flags,
            self._positions,
            self._offsets,
        )  # They are cached while the inputs are still here.
        self.calls = {depth: (module, ()) for depth, (module, _) in self.calls.items()}

    @property
    def can_be_repeated(self) -> bool:
        """A library's own kind of table may wait for other ranks, which would not join in a further pass."""
        return isinstance(self.embedding, torch.nn.Embedding)

    @property
    def root(self) -> Any:
        return self.calls[0][0] if 0 in self.calls else self.embedding

    def _inputs(self) -> list[Tensor]:
        """Those that have a value for each token."""
        return [
            given.to(self.ids.device)
            for _, inputs in self.calls.values()
            for given in tensors.within(inputs)
            if type(given) is Tensor and given.shape == self.ids.shape and not given.requires_grad
        ]

    @functools.cached_property
    def _offsets(self) -> list[int]:
        """Where the sequences of a single row begin, if the model is told that and not their positions."""
        if len(self.ids) > 1:
            return []
        given = (tensor for _, inputs in self.calls.values() for tensor in tensors.within(inputs))
        offsets = next((each for each in given if type(each) is Tensor and _are_offsets(each, self.ids.shape[1])), None)
        return [] if offsets is None else sorted(set(offsets.tolist()))[:-1]

    @functools.cached_property
    def _flags(self) -> list[Tensor]:
        if self._offsets:  # They take the place of a mask, so any such input is the loss's.
            return []
        return [given.bool() for given in self._inputs() if bool(((given == 0) | (given == 1)).all())]

    @functools.cached_property
    def _positions(self) -> Tensor | None:
        if self._learned_positions is not None:
            learned: Tensor = self._learned_positions
            return learned.expand(len(self.ids), -1)
        counts = (given for given in self._inputs() if not given.is_floating_point() and given.max() > 1)
        return next((given for given in counts if not given.equal(self.ids) and _rises(given)), None)

    @functools.cached_property
    def given_mask(self) -> Tensor | None:
        """The widest input of ones and zeros whose zeros lie at the rows' edges, and over one token at each edge."""
        masks = [mask for mask in self._flags if _is_one_run(mask) and _hides_only_padding(mask, self.ids)]
        return min(masks, key=lambda mask: (bool(mask.all()), -int(mask.sum())), default=None)

    @functools.cached_property
    def mask(self) -> Tensor | None:
        """None where there is no padding. Without a mask, that is known by runs of the embedding's padding id."""
        mask, pad = self.given_mask, getattr(self.embedding, "padding_idx", None)
        if mask is None and pad is not None:
            words = self.ids != pad
            if _is_one_run(words) and int((~words).sum(1).ge(2).sum()) > 1:
                mask = words
        return None if mask is None or mask.all() else mask

    @functools.cached_property
    def starts(self) -> list[list[int]]:
        """For each row, where its sequences begin."""
        if self._offsets:
            return [self._offsets]
        for positions in (given.long() for given in self._inputs() if not given.is_floating_point()):
            rises = positions[:, 1:] == positions[:, :-1] + 1
            if positions.max() > 1 and not positions[:, 0].any() and bool((rises | (positions[:, 1:] == 0)).all()):
                restarts = [row.nonzero()[:, 0].tolist() for row in rises & (positions[:, :-1] == 0)]
                if any(row[1:] for row in restarts):
                    return restarts
        return [[0]] * len(self.ids) if self.given_mask is None else self.given_mask.int().argmax(1)[:, None].tolist()

    @property
    def is_packed(self) -> bool:
        return any(starts[1:] for starts in self.starts)

    @functools.cached_property
    def layouts(self) -> list[Layout]:
        """For each sequence of each row. The mask is the widest input of ones and zeros, whatever its shape."""
        widest = max(self._flags, key=lambda flags: int(flags.sum()), default=None)
        shown = widest.tolist() if widest is not None and widest.any(1).all() else None
        positions = None if self._positions is None else self._positions.tolist()
        layouts = []
        for row, starts in enumerate(self.starts):
            for start, end in zip(starts, (*starts[1:], self.ids.shape[1])):
                layout = Layout([], None, [])
                if shown:
                    layout.hidden = [place - start for place in range(start, end) if not shown[row][place]]
                if positions:
                    counts = positions[row][start:end]
                    layout.first_position = counts[0] if self._learned_positions is not None else None
                    layout.jumps = [place for place in range(1, len(counts)) if counts[place] != counts[place - 1] + 1]
                layouts.append(layout)
        return layouts
