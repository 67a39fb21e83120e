"""The fixture's prompts, reward and data cursor."""

from __future__ import annotations

import random
from collections.abc import Sequence

FIRST_ORDINARY_TOKEN = 2


def make_prompts(number: int, vocab_size: int) -> list[list[int]]:
    """Of two lengths, so that batches are uneven."""
    draw = random.Random(0)
    return [[draw.randrange(FIRST_ORDINARY_TOKEN, vocab_size) for _ in range(2 + index % 2)] for index in range(number)]


def reward(prompt: Sequence[int], response: Sequence[int]) -> float:
    """A point for each odd token, and half a point for each token that is in the prompt; the end token earns nothing."""
    ordinary = [token for token in response if token >= FIRST_ORDINARY_TOKEN]
    return sum(token % 2 + 0.5 * (token in prompt) for token in ordinary) / 2


class Cursor:
    """Walks the prompts in an order that is shuffled anew for each epoch."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.seed = size, seed
        self.epoch = self.offset = self.sample_index = 0

    def take(self, number: int) -> list[int]:
        taken = []
        for _ in range(number):
            order = list(range(self.size))
            random.Random(f"{self.seed}/{self.epoch}").shuffle(order)
            taken.append(order[self.offset])
            self.epoch, self.offset = divmod(self.epoch * self.size + self.offset + 1, self.size)
        return taken

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "offset": self.offset, "sample_index": self.sample_index}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.epoch, self.offset, self.sample_index = state["epoch"], state["offset"], state["sample_index"]
