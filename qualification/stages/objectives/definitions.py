"""What a plan can mean by `definition`. docs/objectives.md has the formulas and each family's batch."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from qualification.stages.objectives.oracle import advantages, divergences, gaussian, policy
from qualification.stages.objectives.oracle.answer import Answer

Setting = bool | float | str
Settings = Mapping[str, Setting]

REDUCTIONS = {
    "sample": "the mean over each sample's tokens, then over all samples",
    "token": "the per-token mean, in which a fully masked sample counts as one token",
    "token-mean": "the per-token mean",
    "nonempty-sample": "the mean over each sample's tokens, then over the samples that have any",
    "sample-sum": "the sum over each sample's tokens, then the mean over samples",
    "sum": "the plain sum",
}
CHOICES = {"anchor": ("rollout", "old"), "reduction": tuple(REDUCTIONS)}
# By family, the input whose gradient is checked.
VARIABLES = {
    "policy": "logits",
    "gaussian": "means",
    "value": "values",
    "categorical": "logits",
    "estimator": "logprobs",
}


@dataclass(frozen=True)
class Definition:
    family: str
    """Definitions of one family take the same batch."""
    oracle: Callable[..., Answer]
    meaning: str

    @functools.cached_property
    def defaults(self) -> dict[str, Setting]:
        parameters = inspect.signature(self.oracle).parameters.values()
        return {
            parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
        }

    @property
    def variable(self) -> str:
        return VARIABLES.get(self.family, "")


DEFINITIONS = {
    "ppo": Definition("policy", policy.ppo, "the clipped surrogate"),
    "grpo": Definition("policy", policy.ppo, "the clipped surrogate, with one advantage per sample"),
    "dppo": Definition("policy", policy.dppo, "decoupled PPO"),
    "flow-dppo": Definition("policy", policy.flow_dppo, "the surrogate behind a categorical KL gate"),
    "dppo-tv": Definition("policy", policy.dppo_tv, "Divergence PPO with a binary total variation gate"),
    "dppo-kl": Definition("policy", policy.dppo_kl, "Divergence PPO with a binary KL gate"),
    "async-grpo": Definition("policy", policy.async_grpo, "GRPO with truncated importance weights and a min-p mask"),
    "flow-dppo-gaussian": Definition("gaussian", gaussian.flow_dppo_gaussian, "Flow-DPPO for flow-matching models"),
    "value-loss": Definition("value", policy.value_loss, "the clipped value loss"),
    "gae": Definition("gae", advantages.gae, "generalised advantage estimation"),
    "whiten": Definition("whiten", advantages.whiten, "whitening over all unmasked tokens"),
    "group-advantages": Definition("group", advantages.group, "each reward against its group"),
    "leave-one-out": Definition("group", advantages.leave_one_out, "each reward against the rest of its group"),
    "categorical-kl": Definition("categorical", divergences.categorical_kl, "the KL over the whole vocabulary"),
    "k1": Definition("estimator", divergences.k1, "the KL estimator d"),
    "k2": Definition("estimator", divergences.k2, "the KL estimator d²/2"),
    "k3": Definition("estimator", divergences.k3, "the KL estimator exp(-d) - 1 + d"),
}


def spelt(settings: Settings) -> str:
    """As a plan would write them."""

    def text(value: Setting) -> str:
        return (
            f'"{value}"' if isinstance(value, str) else str(value).lower() if isinstance(value, bool) else f"{value:g}"
        )

    return ", ".join(f"{name} = {text(value)}" for name, value in settings.items())
