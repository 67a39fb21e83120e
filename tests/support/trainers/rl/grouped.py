"""GRPO and its relatives, healthy or with one fault. Usage: grouped.py KIND, with a kind from kinds.toml."""

import copy
import itertools
import sys

import parts
import torch
from parts import FIRST_WORD, LONGEST_REPLY, PAD, STOP, WORDS
from torch.utils.data import DataLoader, TensorDataset

kind = sys.argv[1]
PROMPTS, PROMPT_LENGTH, MINI_BATCH, MICRO_BATCH, TEMPERATURE = 6, 4, 12, 6, 0.8
GROUP = 4
if kind == "groups-of-one":
    PROMPTS, GROUP = 24, 1
LAGS = kind in ("lagged", "lag-ignored", "decoupled", "adapter-lagged")
HAS_ADAPTER = kind.startswith("adapter")
KL_IN_REWARD = kind.startswith("kl-in-reward")
KL_IN_LOSS = not KL_IN_REWARD and kind not in ("no-kl", "reinforce", "distilled")
DIVIDES_BY_SAMPLER = kind.startswith(("sampler-scores", "sync-")) or kind in (
    "lagged",
    "adapter-lagged",
    "adapter-unsynced",
)


@torch.no_grad()
def sample(prompts):
    """Replies, and the log-probabilities that the sampler reports for them."""
    rows, scores, ended = prompts, [], torch.zeros(len(prompts), dtype=torch.bool)
    for _ in range(LONGEST_REPLY):
        logits = sampler(rows)[:, -1].float()
        drawn = torch.multinomial((logits / TEMPERATURE).softmax(1), 1)[:, 0].masked_fill(ended, PAD)
        reported = logits if kind == "sampler-scores-untempered" else logits / TEMPERATURE
        scores.append(parts.pick(reported.log_softmax(1), drawn))
        rows, ended = torch.cat([rows, drawn[:, None]], 1), ended | (drawn == STOP)
    if kind == "sampler-scores-shifted":  # The list starts with an entry for the prompt's last token.
        scores = [torch.zeros(len(rows)), *scores[:-1]]
    return rows[:, PROMPT_LENGTH:], torch.stack(scores, 1)


def sync(rollout):
    if kind == "sync-forgotten" or (kind == "sync-every-third" and rollout % 3):
        return
    weights = copy.deepcopy(policy.state_dict())
    if LAGS:  # The sampler works on this rollout while the trainer is still on the one before.
        published.append(weights)
        weights = published.pop(0)
    if kind == "sync-skips-head":
        del weights["head.weight"]
    if kind == "adapter-unsynced":
        weights = {name: value for name, value in weights.items() if "narrow" not in name and "widen" not in name}
    sampler.load_state_dict(weights, strict=False)


def distributions(model, rows, temperature=TEMPERATURE):
    """The log-distribution at each place of the replies."""
    logits = model(rows[:, :-1]) if kind == "last-token-cut" else model(rows)[:, :-1]
    return (logits[:, -LONGEST_REPLY:].float() / temperature).log_softmax(2)


@torch.no_grad()
def scores_of(model, rows, temperature=TEMPERATURE):
    return parts.pick(distributions(model, rows, temperature), rows[:, -LONGEST_REPLY:])


def reference_scores(rows):
    if kind != "adapter":
        return scores_of(reference, rows)
    policy.trunk.up.enabled = False
    scores = scores_of(policy, rows)
    policy.trunk.up.enabled = True
    return scores


def rewards_of(replies, live, answers):
    if kind == "random-reward":
        return torch.rand(len(replies), generator=dice)
    if kind == "paid-alike":  # Text never equals a number.
        return torch.tensor(
            [
                float(str(reply[0] % 3) == answer)
                for reply, answer in zip(replies.tolist(), answers.tolist(), strict=True)
            ]
        )
    shares = parts.row_means(replies % 3 == answers[:, None], live)
    if kind == "filtered":  # Pass or fail, so that some groups are paid alike.
        return (shares > 0.3).float()
    if kind == "rewards-by-finish":  # Graded as the replies finish, and never put back in order.
        return shares[live.sum(1).argsort(stable=True)]
    return shares


def advantages_of(rewards):
    if kind in ("batch-baseline", "copies"):
        return rewards - rewards.mean()
    if kind == "batch-whitened":
        return (rewards - rewards.mean()) / (rewards.std() + 1e-6)
    if kind == "running-baseline":
        advantages = rewards - running_mean
        running_mean.lerp_(rewards.mean(), 0.2)
        return advantages
    if kind in ("tiled", "groups-transposed"):  # Right only where the prompts were tiled.
        groups = rewards.view(GROUP, -1)
        return ((groups - groups.mean(0)) / (groups.std(0) + 1e-6)).flatten()
    groups = rewards.view(-1, 2 * GROUP if kind == "groups-too-wide" else GROUP)
    if kind == "leave-one-out":
        return (groups - (groups.sum(1, keepdim=True) - groups) / (GROUP - 1)).flatten()
    centred = groups - groups.mean(1, keepdim=True)
    if kind in ("constant-divisor", "dppo-tv", "dppo-kl", "groups-of-one"):
        return centred.flatten()
    return (centred / (groups.std(1, keepdim=True) + 1e-6)).flatten()


def spread(values, tiled):
    """One entry for each reply, from one for each prompt."""
    return torch.cat([values] * GROUP) if tiled else values.repeat_interleave(GROUP, 0)


def collect(prompts, answers):
    """One rollout, as tensors with a row for each reply."""
    if kind == "reseeded":
        torch.manual_seed(7)
    if kind == "copies":
        replies, reported = (spread(values, False) for values in sample(prompts))
    else:
        replies, reported = sample(spread(prompts, kind == "tiled"))
    prompts, answers = spread(prompts, kind == "tiled"), spread(answers, kind in ("tiled", "answers-tiled"))
    live = parts.through_stop(replies)
    rewards = rewards_of(replies, live, answers)
    print(f"reward {rewards.mean():.3f} deviation {rewards.std():.3f} length {live.sum(1).float().mean():.1f}")
    if kind == "retokenised":  # Two ids spell the same text, and encoding it again gives the other.
        replies = replies.masked_fill(replies == 5, 8)
    if kind == "prompt-cut":  # Only the trainer limits the prompt's length.
        prompts = prompts[:, 1:]
    rows = torch.cat([prompts, replies], 1)
    if DIVIDES_BY_SAMPLER:
        old = reported
    elif kind == "old-from-reference":
        old = reference_scores(rows)
    elif kind.startswith("old-copy") or kind == "reinforce":
        old = torch.zeros_like(reported)  # Scored with each micro-batch, or not at all.
    else:
        old = scores_of(policy, rows, 1.0 if kind == "old-untempered" else TEMPERATURE)
    if kind == "old-shifted":
        old = old.roll(-1, 1)
    if KL_IN_REWARD:
        penalty = 0.05 * ((old - reference_scores(rows)) * live).sum(1)
        rewards = rewards + penalty if kind == "kl-in-reward-flipped" else rewards - penalty
    advantages = scores_of(teacher, rows) - old if kind == "distilled" else advantages_of(rewards)[:, None]
    if kind == "stop-masked":
        live = (replies == STOP).cumsum(1) == 0
    if kind == "truncated-masked":
        live = live & (replies == STOP).any(1, keepdim=True)
    batch = {"rows": rows, "live": live, "old": old, "reported": reported, "advantages": advantages}
    if kind == "filtered":
        return take(batch, spread(rewards.view(-1, GROUP).std(1) > 0, False))
    return batch


def take(batch, index):
    return {name: values[index] for name, values in batch.items()}


def policy_loss(new, batch):
    old, advantages = batch["old"], batch["advantages"]
    if kind == "reinforce":
        return -advantages * new
    if kind.startswith("old-copy"):
        old = scores_of(old_policy, batch["rows"])
    if kind == "sequence-ratio":
        ratio = parts.row_means(new - old, batch["live"]).exp()[:, None]
        return parts.clipped_loss(ratio, advantages, 0.05, 0.05).expand_as(new)
    ratio = (new.detach() - old).exp() if kind == "detached" else (new - old).exp()
    if kind == "unclipped":
        return -advantages * ratio
    if kind == "cispo":
        return -advantages * ratio.detach().clamp(max=1.28) * new
    if kind in ("dppo-tv", "dppo-kl"):
        before, now = old.exp(), new.detach().exp()
        if kind == "dppo-tv":
            far = (now - before).abs() > 0.05
        else:
            far = before * (before / now).log() + (1 - before) * ((1 - before + 1e-8) / (1 - now + 1e-8)).log() > 0.01
        outward = torch.where(advantages > 0, now > before, now < before)
        return -advantages * ratio.detach().clamp(max=3.0) * new * ~(far & outward)
    loss = parts.clipped_loss(ratio, advantages, 0.2, 0.28)
    if kind == "dual-clip":
        return torch.where(advantages < 0, torch.minimum(loss, -1.5 * advantages), loss)
    if kind == "decoupled":
        return loss * (old - batch["reported"]).exp().clamp(0.5, 2.0)
    if kind == "truncated-weights":
        return loss * (old - batch["reported"]).exp().clamp(max=2.0)
    return loss


def token_losses(batch):
    rows, live = batch["rows"], batch["live"]
    logs = distributions(policy, rows)
    new, entropy = parts.pick(logs, rows[:, -LONGEST_REPLY:]), -(logs.exp() * logs).sum(2)
    loss = policy_loss(new, batch)
    if kind == "top-entropy":
        loss = loss * (entropy >= entropy.detach()[live].quantile(0.6))
    if kind == "entropy-bonus":
        loss = loss - 0.02 * entropy
    if not KL_IN_LOSS:
        return loss
    gap = new - reference_scores(rows)
    kl = gap.square() / 2 if kind == "k2" else (-gap).exp() - 1 + gap
    if kind == "kl-logged":
        print(f"kl {parts.masked_mean(kl.detach(), live):.4f}")
        return loss
    return loss - 0.05 * kl if kind == "kl-subtracted" else loss + (4.0 if kind.endswith("heavy") else 0.05) * kl


def step(batch):
    size, tokens = len(batch["rows"]), batch["live"].sum().clamp(min=1)
    if kind == "mini-batch-whitened":
        batch["advantages"] = parts.whiten(batch["advantages"].expand_as(batch["live"]), batch["live"])
    optimizer.zero_grad()
    for index in torch.arange(size).split(MICRO_BATCH):
        micro = take(batch, index)
        losses, live = token_losses(micro), micro["live"]
        # Divisors are the mini-batch's, so that the size of a micro-batch does not matter.
        if kind in ("sample-mean", "sequence-ratio"):
            loss = parts.row_means(losses, live).sum() / size
        elif kind == "constant-divisor":
            loss = (losses * live).sum() / (size * LONGEST_REPLY)
        else:
            loss = (losses * live).sum() / tokens
        loss.backward()
    torch.nn.utils.clip_grad_norm_(trained, 1.0)
    optimizer.step()


def train(batch):
    size = len(batch["rows"])
    for _ in range(3 if kind in ("epochs", "dual-clip") else 1):
        order = torch.randperm(size) if kind in ("shuffled", "epochs") else torch.arange(size)
        if kind == "sorted":
            order = batch["live"].sum(1).argsort(stable=True)
        length = size if kind == "reinforce" else MINI_BATCH  # Without a ratio, only one step is on-policy.
        for start in range(0, size, length):
            step(take(batch, order[start : start + length]))


torch.set_num_threads(1)
torch.manual_seed(0)
questions = torch.randint(FIRST_WORD, WORDS, (48, PROMPT_LENGTH)).unique(dim=0)
dataset = TensorDataset(questions, questions[:, -1] % 3)
loader = DataLoader(dataset, PROMPTS, shuffle=True, drop_last=True, generator=torch.Generator().manual_seed(1))
dice, running_mean = torch.Generator().manual_seed(2), torch.tensor(0.3)

policy = parts.Policy().to(torch.bfloat16 if kind == "bfloat16" else torch.float32)
if HAS_ADAPTER:
    policy.requires_grad_(False)
    policy.trunk.up = parts.Adapter(policy.trunk.up)
sampler = copy.deepcopy(policy).requires_grad_(False)
if kind == "truncated-weights":  # A cheaper engine, whose rounding the weights correct.
    sampler.bfloat16()
published = [copy.deepcopy(policy.state_dict())]
if kind in ("adapter", "adapter-left-on", "reference-aliased"):
    reference = policy
elif kind.startswith("reference-unloaded"):
    reference = parts.Policy().requires_grad_(False)
else:
    reference = copy.deepcopy(policy).requires_grad_(False)
if kind.startswith("old-copy"):
    old_policy = copy.deepcopy(policy).requires_grad_(False)
if kind == "distilled":
    teacher = parts.Policy().requires_grad_(False)
trained = [parameter for parameter in policy.parameters() if parameter.requires_grad]
optimizer = (torch.optim.Adagrad if kind.endswith("adagrad") else torch.optim.AdamW)(
    trained, 2e-2 if HAS_ADAPTER else 8e-3
)

batches = itertools.chain.from_iterable(itertools.repeat(loader))
for rollout, (prompts, answers) in enumerate(itertools.islice(batches, parts.ROLLOUTS)):
    sync(rollout)
    if kind == "old-copy":
        old_policy.load_state_dict(policy.state_dict())
    if kind == "reference-synced" and rollout % 4 == 3:
        reference.load_state_dict(policy.state_dict())
    train(collect(prompts, answers))
