"""What the `learning` stage asks of the trainer: one short run on the copy task."""

import json
from pathlib import Path
from typing import Any

from qualification.reference import main
from qualification.reference.trainable import TRAINABLE
from qualification.reference.training import objectives
from qualification.reference.training.objectives import Batch, Loss
from qualification.reference.training.settings import Settings


def learn(request: dict[str, Any]) -> list[float]:
    """The mean reward of each update's fresh samples."""
    name, updates, out = request["objective"], request["updates"], Path(request["out"])
    usual = objectives.OBJECTIVES[name]

    def signed(batch: Batch) -> Loss:
        value = request["own_function"](batch) if request["own_function"] else usual(batch).value
        return Loss(request["sign"] * (value[0] if isinstance(value, tuple) else value), {})

    objectives.OBJECTIVES[name] = signed
    sizes: dict[str, Any] = {"prompts": 96, "replay": 24} if TRAINABLE[name].critic else {"prompts": 32, "replay": 8}
    rates: dict[str, Any] = {"lr": 0.005, "critic_lr": 0.003, "critic_optimizer": "adam"}
    task: dict[str, Any] = {"task": "copy", "dataset_size": 192, "response_tokens": 1, "temperature": 1.0}
    main.train(
        Settings(
            name, out, updates, updates=updates, save_every=updates, seed=request["seed"], **sizes, **rates, **task
        )
    )
    events = map(json.loads, (out / "trace.jsonl").read_text().splitlines())
    return [event["mean_reward"] for event in events if event["event"] == "update"]
