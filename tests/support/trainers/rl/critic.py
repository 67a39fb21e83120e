"""PPO with a critic, healthy or with one fault. Usage: critic.py KIND, with a kind from kinds.toml."""

import copy
import random
import sys
from dataclasses import dataclass

import parts
import torch
from parts import FIRST_WORD, LONGEST_REPLY, STOP, WORDS
from torch import nn

kind = sys.argv[1]
REPLIES, MINI_BATCH, LAMBDA = 16, 8, 0.95
GAMMA = 0.9 if kind == "discounted" else 1.0
FILLER = STOP if kind.startswith("pad-is-stop") else parts.PAD
SHARES_TRUNK = kind.startswith("shared-trunk")
FOLLOWS_RECIPE = kind in ("recipe-ppo", "recipe-dppo", "recipe-flow-dppo")


class ActorCritic(parts.Policy):
    def __init__(self):
        super().__init__()
        self.value_head = nn.Linear(parts.WIDTH, 1)

    def forward(self, input_ids, attention_mask=None, position_ids=None):
        hidden = self.trunk(input_ids, attention_mask, position_ids)
        return self.head(hidden), self.value_head(hidden)[..., 0]


@dataclass
class Experience:
    ids: torch.Tensor
    mask: torch.Tensor
    live: torch.Tensor
    reported: torch.Tensor
    old_logs: torch.Tensor
    values: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor

    def rows(self, index):
        return Experience(**{name: values[index] for name, values in vars(self).items()})


def inputs_of(ids, mask):
    """What the trainer gives to each of its models."""
    positions = parts.positions_of(mask)
    if kind == "positions-omitted":  # The default counts the padding.
        return {"input_ids": ids, "attention_mask": mask}
    if kind == "padding-attended":
        mask = torch.ones_like(mask)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}


def logits_of(model, **inputs):
    return model(**inputs)[0] if SHARES_TRUNK else model(**inputs)


def reply_logs(logits):
    return logits[:, -LONGEST_REPLY - 1 : -1].log_softmax(2)


def advantages_of(rewards, values, live, after_last):
    """GAE. `after_last` is the value of what follows the last column."""
    if kind not in ("values-unmasked", "shared-trunk-values-unmasked", "padding-whitened", "reward-in-last-column"):
        values = values * live  # Nothing is earned after the stop.
    advantages, carried, next_value = torch.zeros_like(rewards), 0.0, after_last
    for place in reversed(range(LONGEST_REPLY)):
        carried = rewards[:, place] + GAMMA * next_value - values[:, place] + GAMMA * LAMBDA * carried
        advantages[:, place], next_value = carried, values[:, place]
        if kind != "reward-in-last-column":
            carried = carried * live[:, place]
        if kind == "padding-whitened":  # The recursion is right. The padding's own advantages are left as they fall.
            next_value = next_value * live[:, place]
    return advantages


class Trainer:
    def __init__(self):
        self.actor = ActorCritic() if SHARES_TRUNK else parts.Policy()
        self.reference = copy.deepcopy(self.actor).requires_grad_(False)
        if kind == "reference-tied":  # Assigning shares the storage.
            self.reference.load_state_dict(self.actor.state_dict(), assign=True)
        if kind == "reference-older":  # Loaded from another checkpoint than the policy was.
            for parameter in self.reference.parameters():
                parameter.add_(0.05 * torch.randn_like(parameter))
        self.optimizers = [torch.optim.Adam(self.actor.parameters(), 3e-3)]
        if not SHARES_TRUNK:
            self.critic = parts.Scorer()
            self.optimizers.append(torch.optim.Adam(self.critic.parameters(), 5e-3))
        if kind == "reward-model":
            self.judge = parts.Scorer().requires_grad_(False)
        self.kl_weight, self.last_scores = 0.05, torch.linspace(0, 1, REPLIES)

    def evaluate(self, ids, mask):
        """The replies' log-distributions, and the value before each token and after the last."""
        inputs = inputs_of(ids, mask)
        if SHARES_TRUNK:
            logits, values = self.actor(**inputs)
        else:
            logits, values = self.actor(**inputs), self.critic(**inputs)
        return reply_logs(logits), values[:, -LONGEST_REPLY - 1 :]

    def generate(self, prompts):
        ids, mask = parts.left_padded(prompts)
        ids = ids.masked_fill(mask == 0, FILLER)
        reported, ended = [], torch.zeros(len(ids), dtype=torch.bool)
        for _ in range(LONGEST_REPLY):
            positions = parts.positions_of(mask)
            if kind == "sampler-positions-stuck":  # Every new token gets the position of the prompt's last.
                positions = positions.minimum(torch.tensor([[len(prompt) - 1] for prompt in prompts]))
            seen = torch.ones_like(mask) if kind == "sampler-unmasked" else mask
            logits = logits_of(self.actor, input_ids=ids, attention_mask=seen, position_ids=positions)
            choices = torch.distributions.Categorical(logits=logits[:, -1])
            drawn = choices.sample().masked_fill(ended, FILLER)
            reported.append(choices.log_prob(drawn))
            ids, mask = torch.cat([ids, drawn[:, None]], 1), torch.cat([mask, (~ended).long()[:, None]], 1)
            ended = ended | (drawn == STOP)
        return ids, mask, torch.stack(reported, 1)

    def score(self, ids, mask, live):
        if kind == "reward-model":
            return parts.pick(self.judge(**inputs_of(ids, mask))[:, -LONGEST_REPLY:], live.sum(1) - 1)
        replies = ids[:, -LONGEST_REPLY:]
        scores = 2 * parts.row_means(replies % 2 == ids[:, -LONGEST_REPLY - 1, None] % 2, live)
        if kind == "truncation-penalised":
            return scores - (replies != STOP).all(1).float()
        if kind == "scores-one-rollout-late":  # The queue of results starts with a warm-up batch that nobody took.
            scores, self.last_scores = self.last_scores, scores
        return scores

    def penalties(self, ids, mask, live, old):
        if FOLLOWS_RECIPE:
            return torch.zeros_like(old)
        reference_logs = reply_logs(logits_of(self.reference, **inputs_of(ids, mask)))
        kl = (old - parts.pick(reference_logs, ids[:, -LONGEST_REPLY:])) * live
        penalties = self.kl_weight * kl
        if kind == "adaptive-kl":
            self.kl_weight *= 1.1 if parts.masked_mean(kl, live) > 0.05 else 0.9
        return -penalties if kind == "kl-rewarded" else penalties

    @torch.no_grad()
    def collect(self, prompts):
        ids, mask, reported = self.generate(prompts)
        replies = ids[:, -LONGEST_REPLY:]
        live = parts.through_stop(replies)
        old_logs, values = self.evaluate(ids, mask)
        values, after_last = values[:, :-1], values[:, -1]
        scores = self.score(ids, mask, live)
        print(f"reward {scores.mean():.3f} deviation {scores.std():.3f} length {live.sum(1).float().mean():.1f}")
        rewards = -self.penalties(ids, mask, live, parts.pick(old_logs, replies))
        if kind == "reward-in-last-column":
            rewards[:, -1] += scores
        else:
            rewards[torch.arange(REPLIES), live.sum(1) - 1] += scores
        # A truncated row has not finished, so the critic may stand in for the rest of it.
        after_last = after_last * (replies != STOP).all(1) if kind == "bootstrapped" else torch.zeros(REPLIES)
        advantages = advantages_of(rewards, values, live, after_last)
        returns = advantages + values
        if kind == "padding-whitened":
            advantages = parts.whiten(advantages, torch.ones_like(live))
        elif kind not in ("mini-batch-whitened", "unwhitened"):
            advantages = parts.whiten(advantages, live)
        if kind == "pad-is-stop-masked":  # Masking by id takes the drawn stop with the padding.
            live = replies != FILLER
        return Experience(ids, mask, live, reported, old_logs, values, advantages, returns)

    def policy_loss(self, logs, batch):
        replies, advantages = batch.ids[:, -LONGEST_REPLY:], batch.advantages
        if kind == "mini-batch-whitened":
            advantages = parts.whiten(advantages, batch.live)
        old = batch.reported if kind in ("recipe-ppo", "old-unshuffled") else parts.pick(batch.old_logs, replies)
        ratio = (parts.pick(logs, replies) - old).exp()
        if kind == "recipe-flow-dppo":
            moved = (batch.old_logs.exp() * (batch.old_logs - logs.detach())).sum(2)
            blocked = (advantages * (ratio - 1) > 0) & (moved > 0.01)
            return -advantages * torch.where(blocked, ratio.detach(), ratio)
        loss = parts.clipped_loss(ratio, advantages, 0.2, 0.2)
        if kind == "recipe-dppo":
            return loss * (old - batch.reported).exp().clamp(0.5, 2.0)
        return loss

    def step(self, batch, trains_actor):
        logs, values = self.evaluate(batch.ids, batch.mask)
        values = values[:, :-1]
        near = batch.values + (values - batch.values).clamp(-0.2, 0.2)
        losses = torch.maximum((values - batch.returns).square(), (near - batch.returns).square())
        if SHARES_TRUNK:
            losses = 0.5 * losses
        if trains_actor:
            losses = losses + self.policy_loss(logs, batch)
        loss = parts.row_means(losses, batch.live).mean() if FOLLOWS_RECIPE else parts.masked_mean(losses, batch.live)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def run(self):
        source = random.Random(0)
        for rollout in range(parts.ROLLOUTS):
            prompts = [source.sample(range(FIRST_WORD, WORDS), source.randint(3, 6)) for _ in range(REPLIES)]
            experience = self.collect(prompts)
            for _ in range(1 if FOLLOWS_RECIPE else 2):
                order = torch.arange(REPLIES) if FOLLOWS_RECIPE else torch.randperm(REPLIES)
                for start in range(0, REPLIES, MINI_BATCH):
                    batch = experience.rows(order[start : start + MINI_BATCH])
                    if kind == "old-unshuffled":
                        batch.reported = experience.reported[start : start + MINI_BATCH]
                    self.step(batch, trains_actor=kind != "critic-first" or rollout >= 2)


torch.set_num_threads(1)
torch.manual_seed(0)
trainer = Trainer()
trainer.run()
