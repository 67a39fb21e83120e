"""Weights, optimizers, schedules and controllers that do not come back as they were."""

import dataclasses
import os
import shutil
from pathlib import Path
from typing import Any

import torch

from qualification.reference.faults.planting import Original, after, fault, replace, skip
from qualification.reference.training import ranks, storage
from qualification.reference.training.controllers import Controllers
from qualification.reference.training.learner import Schedule, TorchLearner, read
from qualification.reference.training.mixed import LossScale, MixedLearner
from qualification.reference.training.trainer import Trainer


@fault
def drop_optimizer() -> None:
    replace(torch.optim.Optimizer, "load_state_dict", lambda _, self, state: self.state.clear())


@fault
def reset_adam_step() -> None:
    after(
        torch.optim.AdamW, "load_state_dict", lambda self: [moments["step"].zero_() for moments in self.state.values()]
    )


@fault
def drop_critic_momentum() -> None:
    after(torch.optim.SGD, "load_state_dict", lambda self: self.state.clear())


@fault
def lose_weight_decay() -> None:
    after(torch.optim.AdamW, "load_state_dict", lambda self: self.param_groups[0].update(weight_decay=0.0))


@fault
def drop_scheduler() -> None:
    skip(Schedule, "load_state_dict")


@fault
def advance_scheduler_twice() -> None:
    after(Schedule, "load_state_dict", lambda self: self.advance(self.samples))


@fault
def schedule_by_stop() -> None:
    replace(Trainer, "__init__", lambda init, self, s, *rest: init(self, dataclasses.replace(s, updates=s.stop), *rest))


@fault
def drop_critic() -> None:
    replace(TorchLearner, "load", lambda load, self, folder: folder.name == "critic" or load(self, folder))


@fault
def tie_head_on_load() -> None:
    def tie(self: Any) -> None:
        self.actor.model.lm_head.weight.data.copy_(self.actor.model.model.embed_tokens.weight)

    after(Trainer, "load", tie)


@fault
def swap_gate_and_up() -> None:
    def swap(self: Any) -> None:
        for mlp in (layer.mlp for layer in self.model.model.layers):
            mlp.gate_proj.weight.data, mlp.up_proj.weight.data = mlp.up_proj.weight.data, mlp.gate_proj.weight.data

    after(TorchLearner, "load", swap)


@fault
def lose_rng() -> None:
    skip(Trainer, "load_rng_state")


@fault
def draw_after_restore() -> None:
    after(Trainer, "load", lambda _: torch.rand(1))


@fault
def restart() -> None:
    def run(original: Original, self: Trainer) -> None:
        for folder in storage.checkpoints(self.settings.out):
            shutil.rmtree(folder)
        self.settings = dataclasses.replace(self.settings, resume=False)
        original(self)

    replace(Trainer, "run", run)


@fault
def older_checkpoint() -> None:
    def load(original: Original, self: Trainer, folder: Path) -> None:
        shutil.rmtree(folder)
        original(self, storage.latest_checkpoint(self.settings.out))

    replace(Trainer, "load", load)


@fault
def no_learning() -> None:
    replace(TorchLearner, "step", lambda step, self, losses, samples: step(self, (0 * x for x in losses), samples))


@fault
def nan_weights() -> None:
    """In the row of the padding token, which nothing reads."""

    def spoil(self: Any) -> None:
        if self.updates_done == self.settings.updates:
            self.critic.model.model.embed_tokens.weight.data[0, 0] = torch.nan

    after(Trainer, "publish", spoil)


@fault
def unseeded() -> None:
    replace(torch, "manual_seed", lambda seed, _: seed(int.from_bytes(os.urandom(4), "little")))


@fault
def seed_from_hash() -> None:
    replace(torch, "manual_seed", lambda seed, number: seed(hash(str(number)) % 2**31))


@fault
def load_on_one_rank() -> None:
    replace(torch.nn.Module, "load_state_dict", lambda load, self, state: ranks.index() or load(self, state))


@fault
def masters_from_half() -> None:
    after(MixedLearner, "load", lambda self: self.master.load_state_dict(self.model.state_dict()))


@fault
def moments_through_half() -> None:
    def cast(self: Any) -> None:
        for moments in self.state.values():
            moments["exp_avg"] = moments["exp_avg"].half().float()

    after(torch.optim.AdamW, "load_state_dict", cast)


@fault
def lose_loss_scale() -> None:
    skip(LossScale, "load_state_dict")


@fault
def reference_after_load() -> None:
    def load(original: Original, self: Trainer, folder: Path) -> None:
        original(self, folder)
        assert self.frozen
        self.frozen.load_state_dict(read(folder / "actor" / "model.pt"))

    replace(Trainer, "load", load)


@fault
def reset_kl_coefficient() -> None:
    after(Controllers, "load_state_dict", lambda self: setattr(self, "kl_coefficient", self.settings.kl_coefficient))


@fault
def reset_min_p() -> None:
    after(Controllers, "load_state_dict", lambda self: setattr(self, "min_p_threshold", 0.0))
