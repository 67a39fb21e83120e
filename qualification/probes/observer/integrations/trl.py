"""TRL's GRPO and RLOO: where their rewards enter, and what their settings say that they optimise."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from ..experiments.ledger import rewards
from ..patching import Hook, before
from . import intentions
from .base import Integration, Intends
from .stack import Options

_TRAINERS = {
    "trl.trainer.grpo_trainer:GRPOTrainer": intentions.of_trl_grpo,
    "trl.trainer.rloo_trainer:RLOOTrainer": intentions.of_trl_rloo,
}


class Trl(Integration):
    name = "TRL"
    versions = ("0.14", "1.20")

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("transformers.trainer:Trainer.train", before(self._tell_intention))
        for trainer in _TRAINERS:
            yield Hook(f"{trainer}._calculate_rewards", self._pay, optional=True)

    def _tell_intention(self, trainer: Any, /, *_: Any, **__: Any) -> None:
        """A subclass may rightly optimise something else than its settings say."""
        if read := _TRAINERS.get(f"{type(trainer).__module__}:{type(trainer).__name__}"):
            self.observer.journal.write(Intends(self.name, read(Options(trainer.args))))

    def _pay(self, original: Callable[..., Any], trainer: Any, /, *arguments: Any, **named: Any) -> Any:
        """It gives a column for each reward function, and the rows of all ranks."""
        columns = original(trainer, *arguments, **named)
        replies = inspect.signature(original).bind(trainer, *arguments, **named).arguments.get("completion_ids_list")
        if replies is None:
            return columns

        def own_totals() -> Any:
            totals = (columns * trainer.reward_weights.to(columns.device)).nansum(1).tolist()
            return zip(map(list, replies), totals[trainer.accelerator.process_index * len(replies) :])

        planted = [rewards.planted_for(self.observer, reply, real) for reply, real in own_totals()]
        if rewards.is_planting(self.observer):
            columns[:, 0] += trainer.accelerator.gather(columns.new_tensor(planted))
        for reply, total in own_totals():
            rewards.note_paid(self.observer, reply, total)
        return columns
