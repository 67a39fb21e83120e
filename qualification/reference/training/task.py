"""The fixture's prompts, reward and data cursor."""

import random
from collections.abc import Callable, Sequence

from qualification.reference.config import ModelConfig
from qualification.reference.training.settings import Settings

FIRST_ORDINARY_TOKEN = 2

Task = tuple[list[list[int]], Callable[[int, list[list[int]]], list[float]]]
"""Prompts, and the rewards of a prompt's number and its group of responses."""


def make_prompts(number: int, vocab_size: int) -> list[list[int]]:
    """Of two lengths, so that batches are uneven."""
    draw = random.Random(0)
    return [[draw.randrange(FIRST_ORDINARY_TOKEN, vocab_size) for _ in range(2 + index % 2)] for index in range(number)]


def reward(prompt: Sequence[int], response: Sequence[int]) -> float:
    """A point for each odd token, and half a point for each token that is in the prompt; the end token earns nothing."""
    ordinary = [token for token in response if token >= FIRST_ORDINARY_TOKEN]
    return sum(token % 2 + 0.5 * (token in prompt) for token in ordinary) / 2


def copy_reward(prompt: Sequence[int], response: Sequence[int]) -> float:
    """1 for starting with the prompt's last token. No policy that ignores its prompt gets far above chance."""
    return float(response[0] == prompt[-1])


REWARDS = {"fixture": reward, "copy": copy_reward}


def load(settings: Settings, config: ModelConfig) -> Task:
    prompts = make_prompts(settings.dataset_size, config.vocab_size)
    return prompts, lambda index, group: [REWARDS[settings.task](prompts[index], tokens) for tokens in group]


class Cursor:
    """Walks the prompts in an order that is shuffled anew for each epoch."""

    def __init__(self, ids: Sequence[int], seed: int) -> None:
        self.ids, self.seed = ids, seed
        self.epoch = self.offset = self.sample_index = 0

    def take(self, number: int) -> list[tuple[int, int]]:
        """Epochs and prompt ids."""
        taken = []
        for _ in range(number):
            taken.append((self.epoch, self.order(self.epoch)[self.offset]))
            self.epoch, self.offset = divmod(self.epoch * len(self.ids) + self.offset + 1, len(self.ids))
        return taken

    def order(self, epoch: int) -> list[int]:
        return random.Random(f"{self.seed}/{epoch}").sample(self.ids, len(self.ids))

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "offset": self.offset, "sample_index": self.sample_index}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.epoch, self.offset, self.sample_index = state["epoch"], state["offset"], state["sample_index"]
