"""Numbers that adapt from step to step, and the measures that they follow."""

import math

import torch
from torch import Tensor

from qualification.reference.training.settings import Settings


def logprob_errors(trainer: Tensor, engine: Tensor, cap: float = 5.0) -> dict[str, float]:
    """How far the two sides disagree on the same tokens, each as a mean."""

    def excess(x: Tensor) -> Tensor:
        return torch.expm1(x) - x

    gap, mixture = trainer - engine, torch.logaddexp(trainer, engine) - math.log(2)
    terms = {
        "token_mult_prob_error": gap.abs().exp(),
        "gen_kl_error": excess(gap),
        "policy_kl_error": excess(-gap),
        "js_divergence_error": (excess(trainer - mixture) + excess(engine - mixture)) / 2,
        "sampling_importance_ratio": gap.exp().nan_to_num(0.0, 0.0).clamp(max=cap),
        "approx_entropy": -gap.exp() * trainer,
    }
    return {name: float(term.mean()) for name, term in terms.items()}


class Controllers:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.kl_coefficient = settings.kl_coefficient
        self.min_p_threshold = 0.0

    def follow_kl(self, kl: float) -> None:
        """The penalty grows while the policy is further from the reference than the target, and shrinks otherwise."""
        self.kl_coefficient *= 1 + min(max(kl / self.settings.kl_target - 1, -0.2), 0.2)

    def follow_entropy(self, entropy: float) -> None:
        """The `ada-pos` mask: its threshold moves by a tenth of its limit, up while the entropy is above the target."""
        limit, excess = self.settings.min_p, entropy - self.settings.target_entropy
        self.min_p_threshold = min(max(self.min_p_threshold + ((excess > 0) - (excess < 0)) * limit / 10, 0.0), limit)

    def state_dict(self) -> dict[str, float]:
        return {"kl_coefficient": self.kl_coefficient, "min_p_threshold": self.min_p_threshold}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.kl_coefficient = state["kl_coefficient"]
        self.min_p_threshold = min(state["min_p_threshold"], self.settings.min_p)
