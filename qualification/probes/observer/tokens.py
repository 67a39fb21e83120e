"""One pass of a model over token ids. Ids, masks and positions are known by what they hold, not by their names."""

from __future__ import annotations

import collections
import functools
from typing import Any

import torch
from torch import Tensor

from . import journal, tensors

_LAST_OUTPUTS, _OUTER_CALLS, _MOST_TYPES = 12, 4, 3


def _is_one_run(mask: Tensor) -> bool:
    """No row has a gap between its ones."""
    return bool(((mask[:, 1:] & ~mask[:, :-1]).sum(1) + mask[:, 0]).le(1).all())


def _counts_up(ids: Tensor) -> bool:
    return ids.shape[1] > 2 and bool((ids == torch.arange(ids.shape[1], device=ids.device)).all())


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

    def note(self, module: Any, inputs: Any, output: Any, depth: int) -> None:
        ids = inputs[0][0] if isinstance(module, torch.nn.Embedding) and inputs[0] else None
        if type(ids) is Tensor and ids.dim() == 2 and ids.numel() and tensors.local(ids) is not None:
            # The table of words is the first that is not one of positions or of a few types.
            if self.ids is None and module.num_embeddings > _MOST_TYPES and not _counts_up(ids):
                self.ids, self.embedding, self._inside = ids, module, depth
            elif self.ids is not None and module.weight is self.embedding.weight and ids.shape == self.ids.shape:
                self.two_sided = True
        elif self.ids is not None and depth < self._inside:
            self._inside = depth
            self.calls.update({depth: (module, inputs)} if depth < _OUTER_CALLS else {})
        if self.ids is not None and type(output) is Tensor and (sampling_seen[0] or not output.requires_grad):
            self.outputs.append((module, output))

    @property
    def root(self) -> Any:
        return self.calls[0][0] if 0 in self.calls else self.embedding

    def _inputs(self) -> list[Tensor]:
        found = (own for _, inputs in self.calls.values() for own in tensors.within(inputs) if type(own) is Tensor)
        return [own.to(self.ids.device) for own in found if own.shape == self.ids.shape and not own.requires_grad]

    @functools.cached_property
    def given_mask(self) -> Tensor | None:
        """The widest input of ones and zeros whose zeros lie at the rows' edges, and over one and the same token."""
        flags = [own.bool() for own in self._inputs() if bool(((own == 0) | (own == 1)).all())]
        masks = [own for own in flags if own.any(1).all() and _is_one_run(own) and len(self.ids[~own].unique()) < 2]
        return min(masks, key=lambda own: (bool(own.all()), -int(own.sum())), default=None)

    @functools.cached_property
    def mask(self) -> Tensor | None:
        """Where there is padding. Without a mask, it is known by runs of the embedding's padding id."""
        mask, pad = self.given_mask, self.embedding.padding_idx
        if mask is None and pad is not None:
            own = self.ids != pad
            mask = own if own.any(1).all() and _is_one_run(own) and int((~own).sum(1).ge(2).sum()) > 1 else None
        return None if mask is None or mask.all() else mask

    @functools.cached_property
    def starts(self) -> list[list[int]]:
        """For each row, where its sequences begin."""
        for own in (own.long() for own in self._inputs() if not own.is_floating_point()):
            rises = own[:, 1:] == own[:, :-1] + 1
            if own.max() > 1 and not own[:, 0].any() and bool((rises | (own[:, 1:] == 0)).all()):
                restarts = [row.nonzero()[:, 0].tolist() for row in rises & (own[:, :-1] == 0)]
                if any(row[1:] for row in restarts):
                    return restarts
        return [[0]] * len(self.ids) if self.given_mask is None else self.given_mask.int().argmax(1)[:, None].tolist()

    @property
    def is_padded_or_packed(self) -> bool:
        return journal.settings()["is_check"] and (self.mask is not None or any(r[1:] for r in self.starts))


sampling_seen = [False]
"""Until then, no output that needs a gradient is of interest."""
