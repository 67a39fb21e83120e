"""The one training loop: roll out, take the steps, publish, save."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from qualification.reference import tensor_files
from qualification.reference.config import ModelConfig
from qualification.reference.model.transformer import Actor, Critic, blank, initialise
from qualification.reference.training import dataset, ranks, storage, task
from qualification.reference.training.asynchronous import AsynchronousSource
from qualification.reference.training.controllers import Controllers
from qualification.reference.training.learner import Learner, read
from qualification.reference.training.measures import Meter, record_worker
from qualification.reference.training.offload import Offload
from qualification.reference.training.rollout import Engine, Publication, RolloutEngine, digest
from qualification.reference.training.samples import Rollout
from qualification.reference.training.settings import Settings
from qualification.reference.training.sources import Source, Supplies, SynchronousSource
from qualification.reference.training.update import Update

MakeLearner = Callable[[nn.Module, str, float, Settings], Learner]


def initial_model(kind: type[Actor | Critic], config: ModelConfig, settings: Settings, seed: int) -> nn.Module:
    place = (settings.device, getattr(torch, settings.dtype), settings.recompute)
    if not settings.model:
        initialise(model := kind(config, *place), config, seed)
        return model
    tensor_files.load_into(model := blank(kind, config, *place), Path(settings.model), ("output_layer.weight",))
    if isinstance(model, Critic):
        initialise(nn.ModuleDict({"output_layer": model.output_layer}), config, seed)
    return model


def local_engine(settings: Settings) -> RolloutEngine:
    device = settings.rollout_device or settings.device
    return RolloutEngine(ModelConfig.load(settings.config_file), device, getattr(torch, settings.engine_dtype))


class Trainer:
    def __init__(self, settings: Settings, make_learner: MakeLearner, engine: Engine | None = None) -> None:
        self.settings, self.meter = settings, Meter(settings.device)
        config = ModelConfig.load(settings.config_file)
        torch.manual_seed(settings.seed)
        self.offload = Offload(settings.offload, settings.device)

        def build(kind: type[Actor | Critic], seed: int) -> nn.Module:
            with self.offload.region():
                model = initial_model(kind, config, settings, seed)
            self.offload.manage(model)
            return model

        self.actor = make_learner(build(Actor, settings.seed), settings.actor_optimizer, settings.lr, settings)
        self.critic = None
        if not settings.grouped:
            critic = build(Critic, settings.seed + 1)
            self.critic = make_learner(critic, settings.critic_optimizer, settings.critic_lr, settings)
        # The initial weights, which every process can make again, so no checkpoint holds them.
        self.frozen = build(Actor, settings.seed).requires_grad_(False) if settings.kl_coefficient else None
        self.controllers = Controllers(settings)
        self.engine = engine or local_engine(settings)
        self.trace = storage.Trace(settings.out / "trace.jsonl")
        prompts, reward = dataset.load(settings, config) if settings.rows else task.load(settings, config)
        supplies = Supplies(settings, prompts, reward, self.engine, self.actor, self.trace, self.offload)
        self.source: Source = AsynchronousSource(supplies) if settings.asynchronous else SynchronousSource(supplies)
        self.updates_done = 0
        self.version = 1

    def run(self) -> None:
        settings, found = self.settings, storage.latest_checkpoint(self.settings.out)
        if settings.resume != bool(found):
            problem = "already holds checkpoints; pass --resume" if found else "holds no checkpoint to resume from"
            raise SystemExit(f"{settings.out} {problem}")
        if found:
            self.load(found)
        self.publish()
        while self.updates_done < settings.stop:
            with self.meter("rollout"):
                samples, figures = self.source.collect(self.updates_done + 1)
            with self.meter("train"):
                rollout = Rollout(samples, settings.device, settings.pack)
                metrics = Update(settings, rollout, self.actor, self.critic, self.frozen, self.controllers).run()
            self.updates_done += 1
            self.version += 1
            self.trace.write(
                "update", update=self.updates_done, digest=digest(self.actor.weights()), **figures, **metrics
            )
            with self.meter("publish"):
                self.publish()
            if self.updates_done % settings.save_every == 0 or self.updates_done == settings.stop:
                with self.meter("save"):
                    self.save()
        record_worker("trainer", settings.device, seconds=self.meter.seconds, offload=self.offload.pauses)
        if isinstance(self.engine, RolloutEngine):
            record_worker("rollout", self.engine.device)

    def publication(self) -> Publication:
        weights = self.actor.weights()
        return Publication(self.version, digest(weights), weights)

    def publish(self) -> None:
        publication = self.publication()
        self.engine.receive(publication)
        self.trace.write(
            "publication", update=self.updates_done, version=publication.version, digest=publication.digest
        )

    def rng_state(self) -> dict[str, Any]:
        """The generator that all ranks share. It orders the samples of an update."""
        return {"torch": torch.get_rng_state()}

    def load_rng_state(self, state: dict[str, Any]) -> None:
        torch.set_rng_state(state["torch"])

    def save(self) -> None:
        with storage.new_checkpoint(self.settings.out, self.updates_done) as folder:
            if ranks.index() == 0:
                progress = {"update": self.updates_done, "policy_version": self.version}
                storage.write_json(folder / "progress.json", {"format": storage.CHECKPOINT_FORMAT, **progress})
                storage.write_json(folder / "controllers.json", self.controllers.state_dict())
                torch.save(self.rng_state(), folder / "rng.pt")
            self.source.save(folder)
            self.actor.save(folder / "actor")
            if self.critic:
                self.critic.save(folder / "critic")
        storage.prune(self.settings.out, self.settings.keep)

    def load(self, folder: Path) -> None:
        progress = storage.read_json(folder / "progress.json")
        if progress["format"] != storage.CHECKPOINT_FORMAT:
            raise SystemExit(f"{folder} has checkpoint format {progress['format']}, which needs a newer qualify")
        self.updates_done, self.version = progress["update"], progress["policy_version"]
        self.actor.load(folder / "actor")
        if self.critic:
            self.critic.load(folder / "critic")
        self.source.load(folder)
        self.controllers.load_state_dict(storage.read_json(folder / "controllers.json"))
        self.load_rng_state(read(folder / "rng.pt"))
