"""What a plan can mean by `definition`. docs/objectives.md has the formulas and each family's batch."""

from qualification.oracle import advantages, divergences, gaussian, policy
from qualification.stages.objectives import other_cases, policy_cases
from qualification.stages.objectives.definition import Definition, Family

POLICY, CATEGORICAL = Family(policy_cases.policy, "logits"), Family(policy_cases.categorical, "logits")
GAUSSIAN, VALUE = Family(other_cases.gaussian, "means", rounding_floor=0.0), Family(other_cases.value, "values")
ESTIMATOR = Family(other_cases.estimator, "logprobs")
GAE, WHITEN, GROUP = Family(other_cases.gae), Family(other_cases.whiten), Family(other_cases.group)

DEFINITIONS = {
    "ppo": Definition(POLICY, policy.ppo, "the clipped surrogate"),
    "grpo": Definition(POLICY, policy.ppo, "the clipped surrogate, with one advantage per sample", per_sample=True),
    "dppo": Definition(POLICY, policy.dppo, "decoupled PPO"),
    "flow-dppo": Definition(POLICY, policy.flow_dppo, "the surrogate behind a categorical KL gate"),
    "dppo-tv": Definition(POLICY, policy.dppo_tv, "Divergence PPO with a binary total variation gate"),
    "dppo-kl": Definition(POLICY, policy.dppo_kl, "Divergence PPO with a binary KL gate"),
    "async-grpo": Definition(
        POLICY, policy.async_grpo, "GRPO with truncated importance weights and a min-p mask", per_sample=True
    ),
    "flow-dppo-gaussian": Definition(GAUSSIAN, gaussian.flow_dppo_gaussian, "Flow-DPPO for flow-matching models"),
    "value-loss": Definition(VALUE, policy.value_loss, "the clipped value loss"),
    "gae": Definition(GAE, advantages.gae, "generalised advantage estimation"),
    "whiten": Definition(WHITEN, advantages.whiten, "whitening over all unmasked tokens"),
    "group-advantages": Definition(GROUP, advantages.group, "each reward against its group"),
    "leave-one-out": Definition(GROUP, advantages.leave_one_out, "each reward against the rest of its group"),
    "categorical-kl": Definition(CATEGORICAL, divergences.categorical_kl, "the KL over the whole vocabulary"),
    "entropy": Definition(CATEGORICAL, divergences.entropy, "the entropy over the whole vocabulary"),
    "k1": Definition(ESTIMATOR, divergences.k1, "the KL estimator d"),
    "k2": Definition(ESTIMATOR, divergences.k2, "the KL estimator d²/2"),
    "k3": Definition(ESTIMATOR, divergences.k3, "the KL estimator exp(-d) - 1 + d"),
}
