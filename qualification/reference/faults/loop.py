"""Faults of the supervised loop."""

import os
import random
import secrets
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from qualification.reference import supervised
from qualification.reference.faults.planting import after, fault, replace, skip
from qualification.reference.supervised import Loop, Rows, Share


@fault
def loop_loses_weights() -> None:
    replace(Loop, "restore", lambda original, loop, state: original(loop, state | {"model": loop.model.state_dict()}))


@fault
def loop_loses_buffers() -> None:
    after(Loop, "restore", lambda loop: loop.model[1].reset_running_stats())


@fault
def loop_loses_moments() -> None:
    after(Loop, "restore", lambda loop: loop.optimizer.state.clear())


@fault
def loop_loses_schedule() -> None:
    after(Loop, "restore", lambda loop: loop.optimizer.param_groups[0].update(lr=1e-2))


@fault
def loop_loses_position() -> None:
    replace(Share, "__init__", lambda original, share, seed, epoch, done: original(share, seed, epoch, 0))


@fault
def loop_loses_rng() -> None:
    after(Loop, "restore", lambda loop: torch.manual_seed(0))


@fault
def loop_resumes_older() -> None:
    replace(Loop, "latest", lambda original, loop: original(loop) - 1)


@fault
def loop_rounds_otherwise() -> None:
    def round_again(loop: Loop) -> None:
        if loop.options.resume:
            for parameter in loop.model.parameters():
                parameter.grad = None if parameter.grad is None else parameter.grad * 3 / 3

    after(Loop, "average", round_again)


@fault
def loop_never_saves() -> None:
    skip(Loop, "save")


@fault
def head_in_no_optimizer() -> None:
    replace(Loop, "trained", lambda original, loop: original(loop)[:-2])


@fault
def detached_features() -> None:
    after(Loop, "__init__", lambda loop: loop.model[2].register_forward_hook(lambda _, __, output: output.detach()))


@fault
def never_cleared() -> None:
    skip(Loop, "clear")


@fault
def never_averaged() -> None:
    skip(Loop, "average")


@fault
def ranks_share_rows() -> None:
    replace(Share, "share_of_rank", lambda original, share, order: order[::2])


@fault
def workers_share_noise() -> None:
    after(Rows, "__init__", lambda rows: setattr(rows, "generator", random.Random(0)))
    replace(Rows, "noise", lambda original, rows: rows.generator.gauss(0, 0.1))


@fault
def epoch_not_set() -> None:
    after(Share, "__init__", lambda share: setattr(share, "epoch", 0))


@fault
def half_the_rows() -> None:
    replace(Share, "share_of_rank", lambda original, share, order: original(share, order)[::2])


@fault
def rows_twice() -> None:
    replace(Share, "share_of_rank", lambda original, share, order: original(share, order + order[:8]))


@fault
def infinite_loss() -> None:
    replace(Loop, "loss", lambda original, loop, *batch: original(loop, *batch) / (loop.updates != 2))


@fault
def constant_seed() -> None:
    replace(supervised, "train", lambda original, options: original(Namespace(**vars(options) | {"seed": 0})))


@fault
def seed_from_system() -> None:
    after(Loop, "__init__", lambda loop: torch.manual_seed(secrets.randbits(32)))


@fault
def never_steps() -> None:
    after(Loop, "__init__", lambda loop: setattr(loop.optimizer, "step", lambda: None))


@fault
def silent_rank() -> None:
    after(Loop, "__init__", lambda loop: os.environ.update(RANK="0", WORLD_SIZE="2"))


@fault
def writes_elsewhere() -> None:
    replace(Loop, "path", lambda original, loop, updates: Path(__file__).with_name(f"{updates}.pt"))


@fault
def summed_not_averaged() -> None:
    replace(Loop, "loss", lambda original, loop, *batch: original(loop, *batch) * loop.options.accumulate)


@fault
def shuffles_within_an_update() -> None:
    def loss(original: Any, loop: Loop, *batch: Any) -> Any:
        value = original(loop, *batch)
        next(iter(DataLoader(Rows(False), shuffle=True)))
        return value * loop.options.accumulate

    replace(Loop, "loss", loss)


@fault
def noisy_inputs() -> None:
    replace(Loop, "loss", lambda original, loop, x, y: original(loop, x + torch.rand(()), y))


@fault
def loop_crashes() -> None:
    replace(Loop, "loss", lambda original, loop, *batch: original(loop, *batch[: 2 - loop.updates // 2]))


@fault
def schedule_ticks_twice() -> None:
    def schedule(loop: Loop) -> None:
        batches = supervised.ROWS // supervised.BATCH
        scheduler = torch.optim.lr_scheduler.LambdaLR(loop.optimizer, lambda tick: max(1 - tick / batches, 0))
        replace(scheduler, "step", lambda step: (step(), step()))
        vars(loop)["scheduler"] = scheduler

    after(Loop, "__init__", schedule)
    skip(Loop, "save")
