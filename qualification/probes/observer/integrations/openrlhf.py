"""OpenRLHF: its settings, the loader of its prompts, and an order of rollouts that timing cannot change."""

from __future__ import annotations

import importlib.metadata
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..events import Event
from ..experiments.ledger import rewards
from ..journal import text_digest
from ..patching import Hook, before
from ..settings import ACCUMULATION, CHECKPOINTING, DYNAMIC_BATCHING, OFFLOAD, PACKING, RANKS
from . import intentions, stack
from .base import Intends
from .stack import Batching, Changes, Flip, Options, Stack

_SAMPLES = "openrlhf.trainer.ppo_utils.samples_generator"
_BUFFER = "openrlhf.trainer.ppo_utils.replay_buffer"
_MODELS = ("actor", "ref", "critic", "reward")


@dataclass
class Reseeded(Event):
    event = "reseeded"
    done: int
    state: str
    """That of torch's generator just before."""


def _ranks(options: Options) -> int:
    return int(options["actor.num_nodes"] * options["actor.num_gpus_per_node"])


def _on_ranks(options: Options, ranks: int) -> Changes:
    """Models that share GPUs must be of one size."""
    split = min(options["vllm.tensor_parallel_size"], ranks)
    return {
        **{f"{model}.num_nodes": 1 for model in _MODELS},
        **{
            f"{model}.num_gpus_per_node": ranks if model == "actor" else _beside(options, model, ranks)
            for model in _MODELS
        },
        **{name: min(options[name], ranks) for name in ("ds.ring_attn_size", "ds.tensor_parallel_size", "ds.zpg")},
        "vllm.tensor_parallel_size": split,
        "vllm.num_engines": ranks // split if options["train.colocate_all"] else 1,
    }


def _beside(options: Options, model: str, ranks: int) -> int:
    is_colocated = options["train.colocate_all"] or (model == "ref" and options["train.colocate_actor_ref"])
    return ranks if is_colocated or model == "critic" or options["train.colocate_critic_reward"] else 1


def _micro_batches(rows: int) -> Changes:
    return {"train.micro_batch_size": rows, "rollout.micro_batch_size": rows}


def _token_budget(options: Options) -> Changes:
    """The least that holds any one row."""
    return dict.fromkeys(("train.max_tokens_per_gpu", "rollout.max_tokens_per_gpu"), options["data.max_len"])


def _rollouts(prompts: int, rows_per_update: int) -> Changes:
    return {
        "rollout.batch_size": prompts,
        "rollout.vllm_generate_batch_size": None,
        "train.batch_size": rows_per_update,
    }


class OpenRlhf(Stack):
    name = "OpenRLHF"
    versions = ("0.11", "0.11")
    forgets = ("rng",)
    on_ranks = staticmethod(_on_ranks)
    micro_batches = staticmethod(_micro_batches)

    def version(self) -> str:
        """The package does not say it, and a checkout has no metadata."""
        return next((found.version for found in importlib.metadata.distributions(name=self.package)), "")

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("openrlhf.utils.config:hierarchize", self._read_arguments, optional=True)
        yield Hook("openrlhf.trainer.ppo_trainer:prepare_datasets", self._make_loaders, optional=True)
        if self.observer.settings.vary.accumulation and not self.variation:
            yield Hook("openrlhf.utils.deepspeed.deepspeed:DeepspeedStrategy.setup_distributed", self._set_up)
        if self.variation:
            yield Hook("openrlhf.trainer.ray.ppo_actor:ActorPPOTrainer.ppo_train", before(self._reseed))
            yield Hook("openrlhf.trainer.ray.ppo_critic:CriticPPOTrainer.ppo_train", before(self._reseed))
        yield Hook(f"{_SAMPLES}:SamplesGenerator._process_response_into_experience", before(self._pay), optional=True)
        if self.needs_two_micro_batches:
            yield Hook(f"{_BUFFER}:get_minimum_num_micro_batch_size", _two_at_least, optional=True)
        if self.observer.settings.stand_in:
            yield Hook("ray:wait", _first_asked_first)

    def _read_arguments(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        options = Options(original(*arguments, **named))
        if options["rollout.batch_size"]:  # Its supervised trainers have a plain loop around DeepSpeed.
            options.update({"logger.wandb.key": None})  # It would wait for the closed network.
            self.change(options)
        return options.root

    def _set_up(self, original: Callable[..., Any], strategy: Any, /, *arguments: Any, **named: Any) -> None:
        """For a twin that is made with DeepSpeed's settings. OpenRLHF keeps a count of its own, and divides by it."""
        original(strategy, *arguments, **named)
        strategy.accumulated_gradient = self.observer.settings.vary.accumulation

    def _pay(self, generator: Any, /, response: dict[str, Any], **_: Any) -> None:
        """The user's own reward has run. A reward model's scores come later, and vary by themselves."""
        tokens = response["observation_tokens"]
        if response.get("reward") is None:
            return
        planted = rewards.planted_for(self.observer, tokens, float(response["reward"]))
        for name in ("reward", "scores"):
            if response.get(name) is not None:
                response[name] = response[name] + planted
        rewards.note_paid(self.observer, tokens, float(response["reward"]))

    def _reseed(self, /, *_: Any, **__: Any) -> None:
        """Each rank shuffles its rollout with a generator that is not saved, which would hide all else that a resume loses."""
        generator = sys.modules["torch"].default_generator
        state = text_digest(generator.get_state().tolist())
        self.observer.journal.write(Reseeded(self.observer.updates.done, state))
        generator.manual_seed(0)

    def _make_loaders(self, original: Callable[..., Any], /, strategy: Any, *arguments: Any, **named: Any) -> Any:
        loader, *others = original(strategy, *arguments, **named)
        options, fixed = Options(strategy.args), {}
        if options["train.async_enable"]:
            fixed["all"] = "it trains while it samples, so no two runs get the same rollouts"
        if options["ckpt.disable_ds"]:
            fixed["resume"] = "OpenRLHF is set to save the model alone"
        prompts = options["rollout.batch_size"]
        period = prompts * options["rollout.n_samples_per_prompt"] // options["train.batch_size"]
        self.observer.journal.write(Intends(self.name, intentions.of_openrlhf(options)))
        self.tell_loop(options, prompts, len(loader.dataset), period * options["train.max_epochs"], fixed)
        return (loader, *others)

    def miniature(self, options: Options) -> Changes:
        ranks, group = min(_ranks(options), 2), options["rollout.n_samples_per_prompt"]
        prompts = 2 if group > 1 else 2 * ranks
        has_several = options["rollout.batch_size"] * group > options["train.batch_size"]
        reply = min(options["rollout.max_new_tokens"] or stack.MINIATURE_TOKENS, stack.MINIATURE_TOKENS)
        return {
            **_on_ranks(options, ranks),
            **_rollouts(prompts * (2 if has_several else 1), prompts * group),
            **_micro_batches(stack.largest_part(prompts * group // ranks)),
            **_token_budget(options),
            "rollout.max_new_tokens": reply,
        }

    def twin_base(self, options: Options) -> Changes:
        group = options["rollout.n_samples_per_prompt"]
        rows = math.lcm(options["train.batch_size"], group)
        return {**_rollouts(rows // group, rows), "train.max_epochs": 1, "critic.freezing_steps": -1, "eval.steps": -1}

    def checkpointing(self, options: Options) -> Changes:
        vary = self.observer.settings.vary
        changes = {"ckpt.path": vary.folder, "ckpt.load_enable": True, "ckpt.save_steps": 1 if vary.save_after else -1}
        return {**changes, "data.max_samples": vary.rows} if vary.rows else changes

    def flips(self, options: Options) -> dict[str, Flip | str]:
        def flipped(what: str, name: str, more: Changes | None = None) -> Flip:
            return Flip(stack.on_or_off(what, not options[name]), {name: not options[name], **(more or {})})

        is_dynamic = options["train.dynamic_batch_enable"]
        grouping = _micro_batches(1) if is_dynamic else _token_budget(options)
        usual = Batching(options["train.batch_size"], _ranks(options), options["train.micro_batch_size"], is_dynamic)
        must_pack = is_dynamic or options["ds.ring_attn_size"] > 1
        return {
            ACCUMULATION: self.regrouped(usual),
            DYNAMIC_BATCHING: flipped("dynamic batching", "train.dynamic_batch_enable", grouping),
            PACKING: "its other settings need packing" if must_pack else flipped(PACKING, "ds.packing_samples"),
            CHECKPOINTING: flipped("activation checkpointing", "actor.gradient_checkpointing_enable"),
            RANKS: self.other_ranks(options, usual),
            OFFLOAD: flipped(OFFLOAD, "ds.adam_offload"),
        }


def _two_at_least(original: Callable[..., int], lengths: list[int], /, *arguments: Any, **named: Any) -> int:
    return max(original(lengths, *arguments, **named), min(len(lengths), 2))


def _first_asked_first(original: Callable[..., Any], /, waited: list[Any], **named: Any) -> Any:
    """OpenRLHF takes rollouts as they complete. Elsewhere a wait for the first alone might never end."""
    if sys._getframe(2).f_globals.get("__name__") != _SAMPLES:
        return original(waited, **named)
    count = named.get("num_returns", 1)
    ready, pending = original(waited[:count], **named)
    return ready, [*pending, *waited[count:]]
