"""One update: advantages from a rollout, then the optimizer steps of the critic and the actor."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from qualification.reference.training import advantages, objectives, ranks
from qualification.reference.training.controllers import Controllers, logprob_errors
from qualification.reference.training.learner import Learner
from qualification.reference.training.objectives import Loss, token_logprobs
from qualification.reference.training.samples import Model, Rollout
from qualification.reference.training.settings import Settings


@dataclass
class Update:
    settings: Settings
    rollout: Rollout
    actor: Learner
    critic: Learner | None
    frozen: Model | None
    """The reference of the KL penalty."""
    controllers: Controllers
    metrics: dict[str, Any] = field(default_factory=lambda: {"branches": Counter()})

    def run(self) -> dict[str, Any]:
        settings, rollout = self.settings, self.rollout
        steps = torch.randperm(len(rollout.rewards)).to(settings.device).chunk(settings.steps_per_rollout)
        fixed = {"tokens": rollout.tokens, "mask": rollout.mask, "rollout_logprobs": rollout.rollout_logprobs}
        fixed |= {"old_logits": self.outputs(self.actor), "advantages": self.advantages(steps)}
        old = self.logprobs(fixed["old_logits"])
        self.metrics |= logprob_errors(old[rollout.mask > 0], rollout.rollout_logprobs[rollout.mask > 0])
        if self.frozen:
            fixed["ref_logprobs"] = self.logprobs(self.outputs(self.frozen))
            kl = float(objectives.kl_penalty(old, fixed["ref_logprobs"], rollout.mask))
            self.metrics |= {"kl": kl, "kl_coefficient": self.controllers.kl_coefficient}
        results = [self.step(self.actor, lambda rows: self.actor_loss(fixed, rows), rows) for rows in steps]
        self.metrics |= {"loss": sum(loss for loss, _ in results) / len(steps), "grad_norm": max(n for _, n in results)}
        if self.frozen:
            self.controllers.follow_kl(self.metrics["kl"])
        return self.metrics

    @torch.no_grad()
    def outputs(self, model: Model) -> Tensor:
        return self.rollout.outputs(model, self.rollout.all_rows)

    def logprobs(self, logits: Tensor) -> Tensor:
        return token_logprobs(logits, self.rollout.tokens, self.settings.temperature)

    def advantages(self, steps: tuple[Tensor, ...]) -> Tensor:
        """The critic trains on the way. The actor's advantages come from its values before that."""
        rollout, critic = self.rollout, self.critic
        if not critic:
            estimate = advantages.leave_one_out if self.settings.asynchronous else advantages.group_advantages
            return estimate(rollout.rewards.view(-1, self.settings.group_size)).view(-1, 1).expand_as(rollout.mask)
        old_values = self.outputs(critic)
        raw, returns = advantages.gae(rollout.rewards, old_values, rollout.lengths)

        def loss_of(rows: Tensor) -> Loss:
            return objectives.value_loss(
                rollout.outputs(critic, rows), old_values[rows], returns[rows], rollout.mask[rows]
            )

        self.metrics["value_loss"] = sum(self.step(critic, loss_of, rows)[0] for rows in steps) / len(steps)
        return advantages.whiten(raw, rollout.mask)

    def actor_loss(self, fixed: dict[str, Tensor], rows: Tensor) -> Loss:
        settings, controllers = self.settings, self.controllers
        batch: dict[str, Any] = {key: value[rows] for key, value in fixed.items()}
        batch |= {"logits": self.rollout.outputs(self.actor, rows), "temperature": settings.temperature}
        new, live = token_logprobs(batch["logits"], batch["tokens"], settings.temperature), batch["mask"] > 0
        if settings.asynchronous:
            loss = objectives.async_grpo(
                batch, controllers.min_p_threshold, settings.on_policy_ratio, settings.error_threshold
            )
            controllers.follow_entropy(
                logprob_errors(new.detach()[live], batch["rollout_logprobs"][live])["approx_entropy"]
            )
            self.metrics["min_p_threshold"] = controllers.min_p_threshold
        else:
            loss = objectives.OBJECTIVES[settings.objective](batch)
        if not self.frozen:
            return loss
        penalty = objectives.kl_penalty(new, batch["ref_logprobs"], batch["mask"])
        return Loss(loss.value + controllers.kl_coefficient * penalty, loss.branches)

    def step(self, learner: Learner, loss_of: Callable[[Tensor], Loss], rows: Tensor) -> tuple[float, float]:
        """Its loss and its gradient's norm. A micro-batch for each stream makes both the same on any number of ranks."""
        shares = rows.chunk(self.settings.stream_count)[ranks.index() :: ranks.size()]
        results: list[tuple[float, dict[str, int]]] = []

        def losses() -> Iterator[Tensor]:
            for share in shares:
                value, branches = 0.0, Counter[str]()
                for part in share.split(self.settings.micro_batch or len(share)):
                    loss, weight = loss_of(part), len(part) / len(share)
                    value += loss.value.item() * weight
                    branches.update(loss.branches)
                    yield loss.value * weight / len(shares)
                results.append((value, branches))

        norm = learner.step(losses(), len(rows))
        everyone = [result for rank in ranks.gather(results) for result in rank]
        for taken in ({"gradient_clip": int(norm > self.settings.max_grad_norm)}, *(taken for _, taken in everyone)):
            self.metrics["branches"].update(taken)
        return sum(value for value, _ in everyone) / len(everyone), norm
