"""The trainer and the rollout engine as two Ray actors in one placement group."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from qualification.reference.config import ModelConfig
from qualification.reference.training import process
from qualification.reference.training.dataset import TEMPORARY_FAILURE
from qualification.reference.training.measures import record_worker
from qualification.reference.training.rollout import Publication, Response
from qualification.reference.training.settings import Settings
from qualification.reference.training.trainer import local_engine

PLACEMENT_SECONDS = 600


class EngineActor:
    def __init__(self, settings: Settings) -> None:
        process.prepare(settings)
        self.engine = local_engine(settings)

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self.engine, method)(*arguments)

    def record_worker(self) -> None:
        record_worker("rollout", self.engine.device)


class RemoteEngine:
    def __init__(self, actor: Any, config: ModelConfig) -> None:
        self.actor, self.config, self.version = actor, config, 0

    def _call(self, method: str, *arguments: Any) -> Any:
        return ray.get(self.actor.call.remote(method, *arguments))

    def held_digest(self) -> str:
        return str(self._call("held_digest"))

    def receive(self, publication: Publication) -> None:
        """A tensor at a time, so that the object store need not hold a model."""
        self._call("begin", publication.version, publication.digest)
        for name, tensor in publication.weights.items():
            self._call("put", name, tensor.cpu())
        self._call("commit", publication.version, publication.digest)
        self.version = publication.version

    def step(self, sequences: Sequence[list[int]], seeds: Sequence[int], temperature: float) -> list[tuple[int, float]]:
        return list(self._call("step", sequences, seeds, temperature))

    def generate(
        self, prompts: Sequence[list[int]], seeds: Sequence[int], limit: int, temperature: float
    ) -> list[Response]:
        return list(self._call("generate", prompts, seeds, limit, temperature))


class TrainerActor:
    def run(self, settings: Settings, engine: Any, folder: str) -> Any:
        """What the trainer exits with, since an exit here would only look like a dead actor."""
        os.chdir(folder)
        process.prepare(settings)
        try:
            process.run(settings, RemoteEngine(engine, ModelConfig.load(settings.config_file)))
        except SystemExit as stop:
            return stop.code
        ray.get(engine.record_worker.remote())
        return None


def train(settings: Settings) -> None:
    # Actors inherit their node's environment, not the driver's.
    names = ("PYTHONHASHSEED", *os.environ.get("QUALIFY_FORWARD", "").split(","))
    forwarded = {name: os.environ[name] for name in names if name in os.environ}
    forwarded["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(__file__).parents[2]), forwarded.get("PYTHONPATH")])
    )
    ray.init(os.environ.get("RAY_ADDRESS", "auto"), runtime_env={"env_vars": forwarded})
    apart = settings.rollout_device not in ("", settings.device)
    gpus = (1 if apart else 0.5) * settings.device.startswith("cuda")
    need: dict[str, float] = {"CPU": 1, "GPU": gpus} if gpus else {"CPU": 1}
    sharing = gpus == 0.5
    bundles = [{name: 2 * amount for name, amount in need.items()}] if sharing else [need, need]
    group = placement_group(bundles, "SPREAD")
    if not group.wait(PLACEMENT_SECONDS):
        print(f"the cluster had no room for {bundles} within {PLACEMENT_SECONDS} s", file=sys.stderr)
        raise SystemExit(TEMPORARY_FAILURE)

    def start(kind: Any, bundle: int, *arguments: Any) -> Any:
        strategy = PlacementGroupSchedulingStrategy(group, 0 if sharing else bundle)
        return ray.remote(kind).options(num_cpus=1, num_gpus=gpus, scheduling_strategy=strategy).remote(*arguments)

    for_actors = dataclasses.replace(
        settings, out=settings.out.absolute(), device="cuda" if gpus else "cpu", rollout_device=""
    )
    trainer, engine = start(TrainerActor, 0), start(EngineActor, 1, for_actors)
    sys.exit(ray.get(trainer.run.remote(for_actors, engine, os.getcwd())))
