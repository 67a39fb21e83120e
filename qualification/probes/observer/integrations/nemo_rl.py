"""NeMo RL's GRPO: its settings, its rewards, and the environments of its workers."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..events import NeedsGpu
from ..experiments.ledger import rewards
from ..patching import Hook
from ..settings import ACCUMULATION, CHECKPOINTING, OFFLOAD, PACKING, RANKS, WORKER_ENVIRONMENTS
from ..stand_ins import telling
from ..stand_ins.vllm import keys
from . import intentions, stack
from .base import Intends
from .stack import Batching, Changes, Flip, Options, Stack

DTENSOR, GENERATION, PACKED, DYNAMIC = (
    f"policy.{part}" for part in ("dtensor_cfg", "generation", "sequence_packing", "dynamic_batching")
)
_GRPO, _VENVS = "nemo_rl.algorithms.grpo", "nemo_rl.utils.venvs"
_REPORTERS = ("wandb_enabled", "mlflow_enabled", "swanlab_enabled")


def _engine_gpus(options: Options) -> int:
    """Those that do not train."""
    if options[f"{GENERATION}.colocated.enabled"]:
        return 0
    own = Options(options[f"{GENERATION}.colocated.resources"])
    return int((own["gpus_per_node"] or options["cluster.gpus_per_node"]) * (own["num_nodes"] or 1))


def _ranks(options: Options) -> int:
    return int(options["cluster.gpus_per_node"] * options["cluster.num_nodes"]) - _engine_gpus(options)


def _replies(options: Options) -> int:
    return int(options["grpo.num_prompts_per_step"] * options["grpo.num_generations_per_prompt"])


def _on_ranks(options: Options, ranks: int) -> Changes:
    engine = min(options[f"{GENERATION}.vllm_cfg.tensor_parallel_size"] or 1, ranks)
    apart = engine if _engine_gpus(options) else 0
    changes = {
        **{"cluster.num_nodes": 1, "cluster.gpus_per_node": ranks + apart, "cluster.segment_size": None},
        f"{GENERATION}.vllm_cfg.tensor_parallel_size": engine,
    }
    if apart:
        resources = f"{GENERATION}.colocated.resources"
        changes |= {f"{resources}.gpus_per_node": apart, f"{resources}.num_nodes": None}
    return changes


def _micro_batches(rows: int) -> Changes:
    return {"policy.train_micro_batch_size": rows, "policy.logprob_batch_size": rows}


def _token_budget(options: Options) -> Changes:
    """The least that holds any one row."""
    budgets = (f"{owner}.{kind}_mb_tokens" for owner in (PACKED, DYNAMIC) for kind in ("train", "logprob"))
    return dict.fromkeys(budgets, options["policy.max_total_sequence_length"])


class NemoRl(Stack):
    name = "NeMo RL"
    versions = ("0.6", "0.7")
    on_ranks = staticmethod(_on_ranks)
    micro_batches = staticmethod(_micro_batches)

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook(f"{_GRPO}:MasterConfig.__init__", self._read_settings)
        yield Hook(f"{_GRPO}:setup", self._set_up)
        yield Hook("nemo_rl.experience.rollouts:calculate_rewards", self._paying, optional=True)
        if self.needs_two_micro_batches:
            yield Hook("nemo_rl.data.packing.algorithms:SequencePacker.pack", _in_two_at_least, optional=True)
        if self.observer.settings.stand_in:
            yield Hook(f"{_VENVS}:create_local_venv_on_each_node", _built_environment, optional=True)
            # It rewrites files of vLLM's that are about its executors and its own models.
            yield Hook(
                "nemo_rl.models.generation.vllm.patches:_apply_vllm_patches", lambda *_, **__: None, optional=True
            )
            yield Hook("ray:init", _without_dashboard)
            if self.observer.settings.vary.in_order:
                yield Hook(f"{keys.__name__}:OwnKeys.__init__", _with_one_seed)

    def _read_settings(self, original: Callable[..., Any], config: Any, /, **named: Any) -> None:
        original(config, **named)
        options, settings = Options(config), self.observer.settings
        if settings.lacks_gpu and not settings.stand_in:  # NeMo RL would first build its workers' environments.
            self.observer.journal.park(NeedsGpu("GPUs for NeMo RL's workers"))
        options.update({f"logger.{name}": False for name in _REPORTERS})  # They would wait for the closed network.
        if settings.stand_in:
            options.update({"logger.monitor_gpus": False})
        self.change(options)

    def _set_up(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        from ..experiments import rows  # It imports torch.

        call = inspect.signature(original).bind(*arguments, **named)
        given, fixed = call.arguments, {}
        options = Options(given["master_config"])
        if self.variation:
            given["dataset"] = rows.first(given["dataset"], self.variation.rows)
        if self.variation or self.is_miniature:
            given["val_dataset"] = rows.first(given["val_dataset"], stack.VALIDATION_ROWS)
        if options["data.use_multiple_dataloader"]:
            fixed["all"] = "it mixes several loaders"
        if options["checkpointing.save_optimizer"] is False:
            fixed["resume"] = "NeMo RL is set to save the model alone"
        period = _replies(options) // options["policy.train_global_batch_size"]
        self.observer.journal.write(Intends(self.name, intentions.of_nemo_rl(options)))
        lag = options["grpo.async_grpo.max_trajectory_age_steps"] if options["grpo.async_grpo.enabled"] else 0
        prompts = int(options["grpo.num_prompts_per_step"] * (options["grpo.batch_multiplier"] or 1))
        self.tell_loop(options, prompts, rows.size(given["dataset"]), period, fixed, lag)
        return original(*call.args, **call.kwargs)

    def _paying(self, original: Callable[..., Any], /, batch: Any, *arguments: Any, **named: Any) -> Any:
        """Each turn is paid by itself. Rewards that have several named parts are left as they are."""
        result = original(batch, *arguments, **named)
        if isinstance(result.rewards, dict):
            return result
        totals = []
        for turns, real in zip(batch["message_log"], result.rewards.tolist()):
            tokens = [token for turn in turns for token in turn["token_ids"].tolist()]
            totals.append(real + rewards.planted_for(self.observer, tokens, real))
            rewards.note_paid(self.observer, tokens, totals[-1])
        if not rewards.is_planting(self.observer):
            return result
        return result._replace(rewards=result.rewards.float().new_tensor(totals))

    def miniature(self, options: Options) -> Changes:
        ranks, group = min(_ranks(options), 2), options["grpo.num_generations_per_prompt"]
        prompts = 2 if group > 1 else 2 * ranks
        has_several = _replies(options) > options["policy.train_global_batch_size"]
        split = min(options[f"{DTENSOR}.tensor_parallel_size"] or 1, ranks)
        return {
            "checkpointing.checkpoint_dir": os.path.join(
                options["checkpointing.checkpoint_dir"], stack.MINIATURE_SAVES
            ),
            **_on_ranks(options, ranks),
            **_micro_batches(stack.largest_part(prompts * group * split // ranks)),
            **_token_budget(options),
            **{f"{DTENSOR}.tensor_parallel_size": split, f"{DTENSOR}.context_parallel_size": 1},
            **{f"{GENERATION}.vllm_cfg.{kind}_parallel_size": 1 for kind in ("pipeline", "expert")},
            **{f"env.{name}.num_workers": 1 for name in options["env"]},
            "grpo.num_prompts_per_step": prompts * (2 if has_several else 1),
            "policy.train_global_batch_size": prompts * group,
            f"{GENERATION}.max_new_tokens": min(options[f"{GENERATION}.max_new_tokens"], stack.MINIATURE_TOKENS),
        }

    def twin_base(self, options: Options) -> Changes:
        return {"policy.train_global_batch_size": _replies(options), "grpo.val_period": 0, "grpo.val_at_start": False}

    def checkpointing(self, options: Options) -> Changes:
        vary = self.observer.settings.vary
        return {
            **{"checkpointing.enabled": True, "checkpointing.checkpoint_dir": vary.folder},
            **{"checkpointing.save_period": 1 if vary.save_after else sys.maxsize, "checkpointing.metric_name": None},
        }

    def flips(self, options: Options) -> dict[str, Flip | str]:
        def flipped(what: str, name: str, more: Changes | None = None) -> Flip:
            return Flip(stack.on_or_off(what, not options[name]), {name: not options[name], **(more or {})})

        by_tokens = options[f"{PACKED}.enabled"] or options[f"{DYNAMIC}.enabled"]
        usual = Batching(_replies(options), _ranks(options), options["policy.train_micro_batch_size"], False)
        found: dict[str, Flip | str] = {
            ACCUMULATION: "its micro-batches are made by their tokens" if by_tokens else self.regrouped(usual),
            PACKING: flipped(PACKING, f"{PACKED}.enabled", {f"{DYNAMIC}.enabled": False}),
        }
        if not options[f"{DTENSOR}.enabled"]:
            return found | dict.fromkeys((CHECKPOINTING, RANKS, OFFLOAD), "qualify varies it only under DTensor")
        is_divided = options[f"{DTENSOR}.tensor_parallel_size"] * options[f"{DTENSOR}.context_parallel_size"] > 1
        return found | {
            CHECKPOINTING: flipped("activation checkpointing", f"{DTENSOR}.activation_checkpointing"),
            RANKS: "its ranks divide the model" if is_divided else self.other_ranks(options, usual),
            OFFLOAD: flipped(OFFLOAD, "policy.offload_optimizer_for_logprob"),
        }


def _in_two_at_least(original: Callable[..., Any], packer: Any, /, sequence_lengths: list[int]) -> Any:
    """For each rank."""
    bins = 2 * (packer.bin_count_multiple or 1)
    if len(sequence_lengths) > bins:
        packer.min_bin_count = max(packer.min_bin_count or 1, bins)
    return original(packer, sequence_lengths)


def _built_environment(original: Callable[..., Any], py_executable: str, venv_name: str) -> str:
    """One that is missing would be downloaded, for the sake of the very packages that stand-ins answer for."""
    folder = os.environ.get("NEMO_RL_VENV_DIR") or importlib.import_module(_VENVS).DEFAULT_VENV_DIR
    python = os.path.normpath(os.path.join(folder, venv_name, "bin", "python"))
    if os.path.exists(python):
        return python
    telling.used(WORKER_ENVIRONMENTS)
    return sys.executable


def _with_one_seed(original: Callable[..., None], own: keys.OwnKeys, /, seed: int) -> None:
    """A twin with other ranks has other engines, and must get the same replies from whichever it asks."""
    original(own, 0)


def _without_dashboard(original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """It is a dozen processes, and NeMo RL reads only the GPUs' load from it."""
    return original(*arguments, **{**named, "include_dashboard": False})
