"""What the settings of each RL framework say that it optimises, in the keys of a plan's `[training.objective]`.

A key is left out wherever the settings have a meaning that is not written down here.
"""

from __future__ import annotations

import math
from typing import Any

from .stack import Options

Intention = dict[str, Any]

_TRL_REDUCTIONS = {
    **dict.fromkeys(("grpo", "sapo"), "sample"),
    **dict.fromkeys(("dapo", "cispo"), "token-mean"),
    "bnpo": "micro-batch-mean",
    "dr_grpo": "sum",
}
_REDUCTIONS = {
    "token-mean": "token-mean",
    "seq-mean-token-mean": "sample",
    **dict.fromkeys(("token-sum", "seq-mean-token-sum"), "sum"),
}


def _given(values: Intention) -> Intention:
    return {name: value for name, value in values.items() if value is not None}


def of_trl_grpo(options: Options) -> Intention:
    found: Intention = {"kl": options["beta"], "reduction": _TRL_REDUCTIONS.get(options["loss_type"])}
    if (options["steps_per_generation"] or math.inf) < options["gradient_accumulation_steps"]:
        del found["reduction"]  # Each of an update's rollouts is averaged by itself.
    if options["multi_objective_aggregation"] in (None, "sum_then_normalize"):
        found["group"] = options["num_generations"]
        found["normalise"] = {True: True, "group": True, False: False, "none": False}.get(options["scale_rewards"])
    is_clipped = options["loss_type"] in (None, "grpo", "bnpo", "dr_grpo", "dapo")
    if is_clipped and options["importance_sampling_level"] in (None, "token"):
        found |= {"clip_low": options["epsilon"], "clip_high": options["epsilon_high"] or options["epsilon"]}
    return _given(found)


def of_trl_rloo(options: Options) -> Intention:
    return _given(
        {"kl": options["beta"], "group": None if options["normalize_advantages"] else options["num_generations"]}
    )


def of_verl(options: Options) -> Intention:
    actor = Options(options["actor_rollout_ref.actor"])
    loss, found = actor["policy_loss.loss_mode"], {}
    if options["algorithm.adv_estimator"] in ("grpo", "grpo_vectorized"):
        found["normalise"] = options["algorithm.norm_adv_by_std_in_grpo"]
        found["group"] = options["actor_rollout_ref.rollout.n"]
    if loss in ("vanilla", "dppo_tv", "dppo_kl", "cispo"):
        found["reduction"] = _REDUCTIONS.get(actor["loss_agg_mode"])
    if loss in ("vanilla", "dppo_tv", "dppo_kl") and not options["algorithm.rollout_correction.bypass_mode"]:
        edge = "clip" if loss == "vanilla" else "delta"
        for side in ("low", "high"):
            given = actor[f"clip_ratio_{side}"]
            found[f"{edge}_{side}"] = actor["clip_ratio"] if given is None else given
    # The gradient of the first estimator does not depend on the reference, so no experiment could find it.
    if actor["use_kl_loss"] and actor["kl_loss_type"] in ("low_var_kl", "k3", "mse", "k2"):
        found["kl"] = actor["kl_loss_coef"]
    return _given(found)


def of_openrlhf(options: Options) -> Intention:
    found: Intention = {}
    estimator = options["algo.advantage.estimator"]
    if estimator in ("group_norm", "dr_grpo", "rloo"):
        found |= {"group": options["rollout.n_samples_per_prompt"], "normalise": estimator == "group_norm"}
    if options["actor.policy_loss_type"] == "ppo" and estimator != "flash_reinforce":
        found["clip_low"], found["clip_high"] = options["actor.eps_clip_low_high"] or [options["actor.eps_clip"]] * 2
        found["reduction"] = _REDUCTIONS.get(options["actor.loss_agg_mode"])
    if not options["algo.kl.use_loss"] or options["algo.kl.estimator"] != "k1":
        found["kl"] = options["algo.kl.init_coef"]
    return _given(found)


def of_slime(options: Options) -> Intention:
    found: Intention = {}
    estimator = options["advantage_estimator"]
    if options["loss_type"] != "policy_loss" or options["custom_advantage_function_path"]:
        return found
    is_plain = options["rewards_normalization"] and not options["custom_reward_post_process_path"]
    if estimator == "grpo" and is_plain and not options["normalize_advantages"] and options["n_samples_per_prompt"] > 1:
        found |= {"group": options["n_samples_per_prompt"], "normalise": options["grpo_std_normalization"]}
    if estimator in ("grpo", "ppo"):
        found |= {"clip_low": options["eps_clip"], "clip_high": options["eps_clip_high"]}
        if not options["custom_pg_loss_reducer_function_path"]:
            found["reduction"] = "token-mean" if options["calculate_per_token_loss"] else "sample"
    if options["use_kl_loss"] and options["kl_loss_type"] != "k1" and not options["kl_coef"]:
        found["kl"] = options["kl_loss_coef"]
    return _given(found)


def of_nemo_rl(options: Options) -> Intention:
    loss, estimator = Options(options["loss_fn"]), Options(options["grpo.adv_estimator"])
    found: Intention = {"reduction": "token-mean" if loss["token_level_loss"] else "sample"}
    if estimator["name"] == "grpo":
        found["group"] = options["grpo.num_generations_per_prompt"]
        if not (
            estimator["normalize_rewards"] and estimator["use_leave_one_out_baseline"]
        ):  # Each has its own divisor.
            found["normalise"] = estimator["normalize_rewards"]
    others = ("use_cispo", "disable_ppo_ratio", "force_on_policy_ratio", "sequence_level_importance_ratios")
    if not any(loss[name] for name in others):
        found |= {"clip_low": loss["ratio_clip_min"], "clip_high": loss["ratio_clip_max"]}
    if loss["reference_policy_kl_type"] != "k1" and not loss["use_kl_in_reward"]:
        found["kl"] = loss["reference_policy_kl_penalty"]
    return _given(found)
