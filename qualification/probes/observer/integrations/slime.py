"""slime: its settings, its rewards, and an order of rollouts that timing cannot change."""

from __future__ import annotations

import asyncio
import importlib
import numbers
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from ..events import NeedsGpu
from ..experiments.ledger import rewards
from ..listener import guarded
from ..patching import Hook, before
from ..settings import ACCUMULATION, CHECKPOINTING, DYNAMIC_BATCHING, OFFLOAD, PACKING, RANKS
from ..stand_ins import telling
from . import intentions, stack
from .base import Intends
from .slime_prompts import Prompts
from .stack import Batching, Changes, Flip, Options, Stack

_ROLLOUT, _SOURCE = "slime.rollout.sglang_rollout", "slime.rollout.data_source:RolloutDataSource"
_MEGATRON = "slime.backends.megatron_utils"
_SPLITS = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size")
_PAID = "_qualify_paid"
_LEAST_ROW = 512
_ENGINE_LAYOUTS = ("sglang_config", "prefill_num_servers")
# A miniature's sizes, by Megatron's names and by those of Transformers.
_SIZES = {
    **{"num_layers": "num_hidden_layers", "hidden_size": "hidden_size", "ffn_hidden_size": "intermediate_size"},
    **{"num_attention_heads": "num_attention_heads", "num_query_groups": "num_key_value_heads"},
    "kv_channels": "head_dim",
}


def _gpus(options: Options) -> int:
    return int(options["actor_num_nodes"] * options["actor_num_gpus_per_node"])


def _gpus_per_copy(options: Options) -> int:
    tensor, pipeline, context = (options[name] or 1 for name in _SPLITS)
    return tensor * pipeline * context


def _replies(options: Options) -> int:
    return int(options["rollout_batch_size"] * options["n_samples_per_prompt"])


def _updates_per_rollout(options: Options) -> int:
    return int(options["num_steps_per_rollout"] or _replies(options) // options["global_batch_size"])


def _on_ranks(options: Options, ranks: int) -> Changes:
    changes = {"actor_num_nodes": 1, "actor_num_gpus_per_node": ranks, "world_size": ranks}
    if options["colocate"]:
        changes["rollout_num_gpus"] = ranks
    return {**changes, "rollout_num_gpus_per_engine": min(options["rollout_num_gpus_per_engine"], ranks)}


def _micro_batches(rows: int) -> Changes:
    return {"micro_batch_size": rows}


def _token_budget(options: Options) -> Changes:
    """About what a micro-batch of the command may hold."""
    row = max(options["rollout_max_response_len"] or 0, _LEAST_ROW)
    tokens = row * (options["micro_batch_size"] or 1)
    return dict.fromkeys(("max_tokens_per_gpu", "log_probs_max_tokens_per_gpu"), tokens)


def _holds_checkpoint(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "latest_checkpointed_iteration.txt"))


class Slime(Stack):
    name = "slime"
    versions = ("0.3", "0.3")
    on_ranks = staticmethod(_on_ranks)
    micro_batches = staticmethod(_micro_batches)

    def attach(self) -> None:
        super().attach()
        self._prompts = Prompts(self.observer)
        self._saves_at: dict[str, str | None] = {}
        """Where the command itself would save, in all and by role."""

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("slime.utils.arguments:slime_validate_args", before(self._read_arguments))
        yield Hook(f"{_SOURCE}.__init__", self._make_source)
        yield Hook(f"{_SOURCE}.get_samples", self._prompts.of_source)
        yield Hook("slime.observability.rollout_data_utils:load_debug_rollout_data", self._prompts.saved, optional=True)
        yield Hook(f"{_ROLLOUT}:generate_and_rm_group", self._paying, optional=True)
        if self.variation:
            yield Hook("slime.ray.placement_group:allocate_train_group", before(self._place_saves))
        if self.is_miniature:
            yield Hook(f"{_MEGATRON}.arguments:_hf_validate_args", before(self._shrink_model))
            yield Hook(f"{_MEGATRON}.hf_to_megatron.common:load_model_hf_weights", _with_value_bias, optional=True)
        if self.needs_two_micro_batches:
            yield Hook("slime.utils.dp_schedule:_pack_step_into_mbs", _in_several, optional=True)
        if self.observer.settings.stand_in:
            yield Hook(f"{_ROLLOUT}:GenerateState.__init__", _one_request_at_a_time, optional=True)
            yield Hook("slime.backends.sglang_utils.arguments:sglang_parse_args", _knowing_all_options)

    def _read_arguments(self, arguments: Any) -> None:
        settings, options = self.observer.settings, Options(arguments)
        if settings.lacks_gpu and not settings.stand_in:  # Ray believes the script's `--num-gpus`.
            self.observer.journal.park(NeedsGpu("GPUs for slime's workers"))
        options.update({"use_wandb": False})  # It would wait for the closed network.
        self._saves_at["all"] = arguments.save
        self.change(options)

    def _place_saves(self, args: Any, role: str = "actor", **_: Any) -> None:
        """A role may have a folder of its own. If the command gives both the same, they share one here too."""
        folder = self.observer.settings.vary.folder
        own = self._saves_at[role] = self._saves_at["all"] if args.save == folder else args.save
        if role != "actor" and (own is None or own != self._saves_at["actor"]):
            folder = os.path.join(folder, role)
        args.save = folder
        if _holds_checkpoint(folder):
            args.load = folder

    @guarded
    def _shrink_model(self, arguments: Any, config: Any) -> None:
        """Megatron takes its sizes from the command, and its weights from a folder."""
        if arguments.num_experts or hasattr(config, "text_config"):
            raise ValueError("qualify cannot shrink a model with experts or images for slime")
        sizes = {"head_dim": config.hidden_size // config.num_attention_heads, **vars(config)}
        Options(arguments).update({ours: sizes[theirs] for ours, theirs in _SIZES.items()})
        model = importlib.import_module("transformers").AutoModelForCausalLM.from_pretrained(arguments.hf_checkpoint)
        arguments.ref_load = tempfile.mkdtemp()
        model.save_pretrained(arguments.ref_load)
        saved = arguments.load and os.path.join(arguments.load, stack.MINIATURE_SAVES)
        arguments.load = saved if saved and _holds_checkpoint(saved) else arguments.ref_load
        arguments.save = arguments.save and os.path.join(arguments.save, stack.MINIATURE_SAVES)

    def _make_source(self, original: Callable[..., Any], source: Any, /, args: Any) -> None:
        original(source, args)
        options, fixed = Options(args), {}
        if options["partial_rollout"] or "fully_async" in options["rollout_function_path"]:
            fixed["all"] = "it keeps replies that were cut off, so no two runs get the same rollouts"
        elif not options["finetune"] and not self.variation:
            fixed["all"] = "the command itself starts from a checkpoint"
        if options["no_save_optim"]:
            fixed["resume"] = "slime is set to save the model alone"
        if options["load_debug_rollout_data"]:
            prompts, rows = 1, options["num_rollout"]
        else:
            self._prompts.keep_first(source, self.variation.rows if self.variation else 0)
            prompts, rows = options["over_sampling_batch_size"] or options["rollout_batch_size"], len(source)
        self.observer.journal.write(Intends(self.name, intentions.of_slime(options)))
        self.tell_loop(options, prompts, rows, _updates_per_rollout(options), fixed)

    async def _paying(self, original: Callable[..., Awaitable[Any]], /, args: Any, *others: Any, **named: Any) -> Any:
        """Before any filter sees the group. One prompt's reply may have been split into several samples."""
        group = await original(args, *others, **named)
        for sample in (sample for reply in group for sample in (reply if isinstance(reply, list) else [reply])):
            if _has_number(sample, args) and not getattr(sample, _PAID, False) and not named.get("evaluation"):
                setattr(sample, _PAID, True)
                real = float(sample.get_reward_value(args))
                total = real + rewards.planted_for(self.observer, sample.tokens, real)
                if total != real:
                    sample.reward = {**sample.reward, args.reward_key: total} if args.reward_key else total
                rewards.note_paid(self.observer, sample.tokens, total)
        return group

    def miniature(self, options: Options) -> Changes:
        ranks, group = min(_gpus(options), 2), options["n_samples_per_prompt"]
        split = min(options["tensor_model_parallel_size"], ranks)
        prompts = 2 if group > 1 else 2 * ranks
        rollout = prompts * min(_updates_per_rollout(options), 2)
        reply = min(options["rollout_max_response_len"] or stack.MINIATURE_TOKENS, stack.MINIATURE_TOKENS)
        engine = min(options["rollout_num_gpus_per_engine"], ranks)
        return {
            **{"rollout_num_gpus": engine, **_on_ranks(options, ranks)},
            **dict.fromkeys((*_SPLITS, "expert_model_parallel_size", "sglang_dp_size", "sglang_ep_size"), 1),
            **_micro_batches(stack.largest_part(prompts * group * split // ranks)),
            **dict.fromkeys(_ENGINE_LAYOUTS),
            **{"tensor_model_parallel_size": split, "rollout_batch_size": rollout, "over_sampling_batch_size": None},
            **{"global_batch_size": prompts * group, "num_steps_per_rollout": None},
            **{"rollout_max_response_len": reply, "eval_interval": None},
            **dict.fromkeys(("decoder_first_pipeline_num_layers", "decoder_last_pipeline_num_layers")),
        }

    def twin_base(self, options: Options) -> Changes:
        return {
            **{"global_batch_size": _replies(options), "num_steps_per_rollout": None},
            **{"num_critic_only_steps": 0, "eval_interval": None},
        }

    def checkpointing(self, options: Options) -> Changes:
        vary = self.observer.settings.vary
        changes = {"save": vary.folder, "save_interval": 1 if vary.save_after else sys.maxsize, "save_hf": None}
        return {**changes, "load": vary.folder} if _holds_checkpoint(vary.folder) else changes

    def flips(self, options: Options) -> dict[str, Flip | str]:
        is_dynamic, ranks = options["use_dynamic_batch_size"], _gpus(options) // _gpus_per_copy(options)
        usual = Batching(_replies(options), ranks, options["micro_batch_size"] or 1, is_dynamic)
        grouping = _micro_batches(1) if is_dynamic else _token_budget(options)
        recomputes, offloads = not options["recompute_granularity"], not _offloads(options)
        recomputing = {"recompute_granularity": "full", "recompute_method": "uniform", "recompute_num_layers": 1}
        found: dict[str, Flip | str] = {
            ACCUMULATION: self.regrouped(usual),
            DYNAMIC_BATCHING: Flip(
                stack.on_or_off("dynamic batching", not is_dynamic),
                {"use_dynamic_batch_size": not is_dynamic, **grouping},
            ),
            PACKING: "slime always packs",
            CHECKPOINTING: Flip(
                stack.on_or_off("activation checkpointing", recomputes),
                recomputing if recomputes else dict.fromkeys(recomputing),
            ),
            RANKS: self.other_ranks(options, usual),
            OFFLOAD: Flip(stack.on_or_off(OFFLOAD, offloads), {"offload_train": offloads, "offload": False}),
        }
        if _gpus_per_copy(options) > 1:
            found[RANKS] = "its ranks divide the model"
        elif any(options[name] for name in _ENGINE_LAYOUTS):
            found[RANKS] = "its engines have a layout of their own"
        if options["advantage_estimator"] == "ppo":
            found[OFFLOAD] = "slime always offloads beside a critic"
        elif not (offloads or self.observer.settings.stand_in):
            found[OFFLOAD] = "without it, the model and the engine might not fit on the GPUs"
        return found


def _offloads(options: Options) -> bool:
    """Before slime has settled it, too."""
    asked = options["offload"] or options["offload_train"]
    return bool(options["colocate"] if asked is None else asked)


def _has_number(sample: Any, args: Any) -> bool:
    """In distillation, a sample's reward is the teacher's whole answer."""
    return sample.reward is not None and isinstance(sample.get_reward_value(args), numbers.Real)


def _in_several(original: Callable[..., Any], lengths: list[int], /, **named: Any) -> Any:
    """Rows are still packed, however long the prompts are."""
    if named.get("max_per_bin"):
        named["max_per_bin"] = min(named["max_per_bin"], max(sum(lengths) // 4, 2 * max(lengths)))
    return original(lengths, **named)


def _with_value_bias(original: Callable[..., None], /, *arguments: Any) -> None:
    """A critic's head has a bias, which slime can find in a checkpoint of Megatron's but not in a miniature's folder."""
    *others, read = arguments

    def read_or_zero(name: str, *place: Any) -> Any:
        return sys.modules["torch"].zeros(1) if name.endswith("output_layer.bias") else read(name, *place)

    original(*others, read_or_zero)


def _one_request_at_a_time(original: Callable[..., Any], state: Any, /, *arguments: Any) -> None:
    """The requests wait their turns in the order of the samples, so timing cannot decide which gets which reply."""
    original(state, *arguments)
    state.semaphore = asyncio.Semaphore(1)


def _knowing_all_options(original: Callable[..., Any]) -> Any:
    """slime passes over an option that the engine's parser lacks, and the stand-in's lacks what is not implemented."""
    parsed = original()
    for flag in (word.partition("=")[0] for word in sys.argv if word.startswith("--sglang-")):
        if flag[2:].replace("-", "_") not in parsed and not flag.endswith(("-parallel-size", "-trust-remote-code")):
            telling.refuse(f"SGLang's option {flag}")
    return parsed
