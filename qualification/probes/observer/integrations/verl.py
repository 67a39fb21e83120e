"""verl: its settings, the loader of its prompts, and an order of rollouts that timing cannot change."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..events import NeedsGpu
from ..experiments.ledger import rewards
from ..journal import text_digest
from ..patching import Hook, before
from ..settings import ACCUMULATION, CHECKPOINTING, DYNAMIC_BATCHING, OFFLOAD, PACKING, RANKS
from . import intentions, stack
from .base import Intends
from .stack import Batching, Changes, Flip, Options, Stack

ACTOR, REFERENCE, ROLLOUT, MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "ref", "rollout", "model"))
_TRAINER, _OLDER_TRAINER = "verl.trainer.ppo.v1.trainer_base", "verl.trainer.ppo.ray_trainer"
_BUFFER = "verl.trainer.ppo.v1.replay_buffer"
_TRANSFER = "verl.workers.rollout.vllm_rollout.bucketed_weight_transfer"
_MARK = "qualify_has_seen"
_POLL_SECONDS = 0.05


def _ranks(options: Options) -> int:
    return int(options["trainer.n_gpus_per_node"] * options["trainer.nnodes"])


def _has_critic(options: Options) -> bool:
    enabled = options["critic.enable"]
    return bool(options["algorithm.adv_estimator"] == "gae" if enabled is None else enabled)


def _rows_per_update(options: Options) -> int:
    return int(options[f"{ACTOR}.ppo_mini_batch_size"] * options[f"{ROLLOUT}.n"])


def _micro_batches(rows: int) -> Changes:
    """Scores without gradients are computed in batches of the same size."""
    owners = (f"{ACTOR}.ppo", "critic.ppo", "critic.forward", f"{REFERENCE}.log_prob", f"{ROLLOUT}.log_prob")
    return {
        **{f"{owner}_micro_batch_size_per_gpu": rows for owner in owners},
        **{f"{owner}_micro_batch_size": None for owner in owners},
    }


def _token_budget(options: Options, reply: int = 0) -> Changes:
    """The least that holds any one row."""
    tokens = options["data.max_prompt_length"] + (reply or options["data.max_response_length"])
    owners = [f"{ACTOR}.ppo", "critic.ppo", "critic.ppo_infer", "critic.forward"]
    owners += [f"{REFERENCE}.log_prob", f"{ROLLOUT}.log_prob"]
    return {f"{owner}_max_token_len_per_gpu": tokens for owner in owners}


def _dynamic(is_on: bool) -> Changes:
    owners = (f"{ACTOR}.", "critic.", f"{REFERENCE}.log_prob_", f"{ROLLOUT}.log_prob_")
    return {f"{owner}use_dynamic_bsz": is_on for owner in owners}


def _on_ranks(options: Options, ranks: int) -> Changes:
    owners = (f"{ACTOR}.fsdp_config", f"{REFERENCE}.fsdp_config", "critic.fsdp")
    sizes = [f"{owner}.ulysses_sequence_parallel_size" for owner in (*owners, ACTOR, REFERENCE, "critic")]
    sizes.append(f"{ROLLOUT}.tensor_model_parallel_size")
    return {
        **{"trainer.nnodes": 1, "trainer.n_gpus_per_node": ranks},
        **{name: min(options[name] or 1, ranks) for name in sizes},
        **{f"{owner}.fsdp_size": -1 for owner in owners},
        **{f"{ROLLOUT}.{kind}_parallel_size": 1 for kind in ("data", "expert", "pipeline_model")},
    }


def _in_both_models(name: str, value: bool) -> Changes:
    return {f"{MODEL}.{name}": value, f"critic.model.{name}": value}


def _micro_batch(options: Options) -> int:
    whole = options[f"{ACTOR}.ppo_micro_batch_size"] or 0
    return int(options[f"{ACTOR}.ppo_micro_batch_size_per_gpu"] or max(whole // _ranks(options), 1))


class Verl(Stack):
    name = "verl"
    versions = ("0.9", "0.9")
    on_ranks = staticmethod(_on_ranks)
    micro_batches = staticmethod(_micro_batches)

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("verl.utils.config:validate_config", self._validate, aliases=("verl.trainer.main_ppo_v0",))
        yield Hook("verl.trainer.ppo.utils:create_rl_dataset", self._make_dataset, (_TRAINER,), optional=True)
        yield Hook(f"{_TRAINER}:PPOTrainer._init_dataloader", self._make_loaders, optional=True)
        yield Hook(f"{_OLDER_TRAINER}:RayPPOTrainer._create_dataloader", self._make_loaders, optional=True)
        yield Hook("verl.experimental.reward_loop.reward_loop:load_reward_manager", self._paying, optional=True)
        if self.needs_two_micro_batches:
            yield Hook("verl.workers.engine.utils:rearrange_micro_batches", _in_two_at_least, optional=True)
        if self.observer.settings.stand_in:
            yield Hook(f"{_BUFFER}:ReplayBuffer._materialize_batch", _in_fixed_order, optional=True)
            yield Hook(f"{_BUFFER}:ReplayBuffer._wait_for_next_poll", before(_poll_often), optional=True)
            for end in ("Sender", "Receiver"):
                yield Hook(f"{_TRANSFER}:BucketedWeight{end}.__init__", self._with_own_socket, optional=True)

    def _with_own_socket(self, original: Callable[..., Any], end: Any, /, *arguments: Any, **named: Any) -> None:
        """Its name in /tmp has the id of the Ray job, which is the same for the first job of every cluster on the host."""
        original(end, *arguments, **named)
        end.zmq_handle += f".{text_digest(self.observer.journal.folder)}"

    def _paying(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        manager = original(*arguments, **named)
        score = manager.run_single

        async def run_single(data: Any) -> Any:
            result, reply = await score(data), data.batch["responses"][-1].tolist()
            total = result["reward_score"] + rewards.planted_for(self.observer, reply, float(result["reward_score"]))
            rewards.note_paid(self.observer, reply, float(total))
            return {**result, "reward_score": total}

        manager.run_single = run_single
        return manager

    def _validate(self, original: Callable[..., Any], /, config: Any, *arguments: Any, **named: Any) -> None:
        """What verl refuses in the user's own settings is still refused."""
        if _MARK in config:
            return
        original(config, *arguments, **named)
        options, settings = Options(config), self.observer.settings
        if settings.lacks_gpu and not settings.stand_in and options["trainer.device"] == "cuda":
            # verl itself would find that out only once all of Ray is up.
            self.observer.journal.park(NeedsGpu("GPUs for verl's workers"))
        options.update({"trainer.logger": ["console"]})  # The others would wait for the closed network.
        self.change(options)
        with importlib.import_module("omegaconf").open_dict(config):
            config[_MARK] = True

    def _make_dataset(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        from ..experiments import rows  # It imports torch.

        dataset = original(*arguments, **named)
        if inspect.signature(original).bind(*arguments, **named).arguments.get("is_train", True):
            return rows.first(dataset, self.variation.rows) if self.variation else dataset
        return rows.first(dataset, stack.VALIDATION_ROWS) if self.variation or self.is_miniature else dataset

    def _make_loaders(self, original: Callable[..., Any], trainer: Any, /, *arguments: Any, **named: Any) -> None:
        original(trainer, *arguments, **named)
        options, fixed = Options(trainer.config), {}
        if _MARK not in trainer.config:
            fixed["all"] = "its entry point does not call verl's `validate_config`, where qualify changes settings"
        elif options["trainer.use_v1"] and options["trainer.v1.trainer_mode"] != "sync":
            fixed["all"] = "it trains while it samples, so no two runs get the same rollouts"
        elif options["trainer.resume_mode"] == "resume_path":
            fixed["all"] = "the command itself starts from a checkpoint"
        if "optimizer" not in (options[f"{ACTOR}.checkpoint.save_contents"] or ["optimizer"]):
            fixed["resume"] = "verl is set to save the model alone"
        prompts = options["data.train_batch_size"]
        learners = [ACTOR, "critic"] if _has_critic(options) else [ACTOR]
        period = sum(
            prompts // options[f"{each}.ppo_mini_batch_size"] * options[f"{each}.ppo_epochs"] for each in learners
        )
        self.observer.journal.write(Intends(self.name, intentions.of_verl(options)))
        self.tell_loop(options, prompts, len(trainer.train_dataset), period, fixed)

    def miniature(self, options: Options) -> Changes:
        ranks, group = min(_ranks(options), 2), options[f"{ROLLOUT}.n"]
        prompts = 2 if group > 1 else 2 * ranks
        has_several = options["data.train_batch_size"] > options[f"{ACTOR}.ppo_mini_batch_size"]
        reply = min(options["data.max_response_length"], stack.MINIATURE_TOKENS)
        return {
            **_on_ranks(options, ranks),
            **_micro_batches(stack.largest_part(prompts * group // ranks)),
            **_token_budget(options, reply),
            "data.train_batch_size": prompts * (2 if has_several else 1),
            "data.gen_batch_size": None,
            "data.val_batch_size": None,
            "data.max_response_length": reply,
            "data.dataloader_num_workers": min(options["data.dataloader_num_workers"], 2),
            f"{ACTOR}.ppo_mini_batch_size": prompts,
            "critic.ppo_mini_batch_size": prompts,
            f"{ROLLOUT}.agent.num_workers": 1,
            f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes": 64,
            "reward.num_workers": 1,
            "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
        }

    def twin_base(self, options: Options) -> Changes:
        prompts = options[f"{ACTOR}.ppo_mini_batch_size"]
        return {
            **{"data.train_batch_size": prompts, "critic.ppo_mini_batch_size": prompts, "data.gen_batch_size": None},
            **{f"{ACTOR}.ppo_epochs": 1, "critic.ppo_epochs": 1, f"{ACTOR}.shuffle": False, "critic.shuffle": False},
            **{"trainer.critic_warmup": 0, "trainer.val_before_train": False, "trainer.test_freq": -1},
        }

    def checkpointing(self, options: Options) -> Changes:
        vary = self.observer.settings.vary
        return {
            "trainer.default_local_dir": vary.folder,
            "trainer.default_hdfs_dir": None,
            "trainer.save_freq": 1 if vary.save_after else -1,
            "trainer.resume_mode": "auto",
        }

    def flips(self, options: Options) -> dict[str, Flip | str]:
        dynamic = not options[f"{ACTOR}.use_dynamic_bsz"]
        grouping = _token_budget(options) if dynamic else _micro_batches(1)
        usual = Batching(_rows_per_update(options), _ranks(options), _micro_batch(options), is_dynamic=not dynamic)
        found = {
            ACCUMULATION: self.regrouped(usual),
            DYNAMIC_BATCHING: Flip(stack.on_or_off("dynamic batching", dynamic), {**_dynamic(dynamic), **grouping}),
        }
        if not str(options[f"{ACTOR}.strategy"]).startswith("fsdp"):
            return found | dict.fromkeys((PACKING, CHECKPOINTING, RANKS, OFFLOAD), "qualify varies it only under FSDP")
        packs, recomputes = (
            not options[f"{MODEL}.use_remove_padding"],
            not options[f"{MODEL}.enable_gradient_checkpointing"],
        )
        offloads = not options[f"{ACTOR}.fsdp_config.param_offload"]
        owners = (f"{ACTOR}.fsdp_config", "critic.fsdp")
        return found | {
            PACKING: Flip(stack.on_or_off(PACKING, packs), _in_both_models("use_remove_padding", packs)),
            CHECKPOINTING: Flip(
                stack.on_or_off("activation checkpointing", recomputes),
                _in_both_models("enable_gradient_checkpointing", recomputes),
            ),
            RANKS: self.other_ranks(options, usual),
            OFFLOAD: Flip(
                stack.on_or_off(OFFLOAD, offloads),
                {f"{owner}.{what}_offload": offloads for owner in owners for what in ("param", "optimizer")},
            ),
        }


def _in_two_at_least(original: Callable[..., Any], batch: Any, /, *arguments: Any, **named: Any) -> Any:
    groups = len(batch) // named.get("force_group_size", 1)
    named["min_num_micro_batch"] = max(named.get("min_num_micro_batch") or 1, min(groups, 2))
    return original(batch, *arguments, **named)


def _in_fixed_order(original: Callable[..., Any], buffer: Any, /, partition_id: str, *arguments: Any) -> Any:
    """verl takes rollouts as they complete. In the order of their tokens, the replies to a prompt stay together."""
    batch = original(buffer, partition_id, *arguments)
    if batch.keys:
        stored = sys.modules[_BUFFER].tq.kv_batch_get(batch.keys, partition_id, select_fields=["input_ids"])
        tokens = [row.tolist() for row in stored["input_ids"].unbind()]
        batch.reorder(sorted(range(len(tokens)), key=lambda place: tokens[place]))
    return batch


def _poll_often(buffer: Any, /, *_: Any) -> None:
    """It would sleep for two seconds, which is longer than a small rollout takes."""
    buffer.poll_interval = _POLL_SECONDS
