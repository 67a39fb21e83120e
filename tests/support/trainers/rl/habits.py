"""A short loop of policy gradients. Usage: habits.py HABIT..., of which the faulty ones have `wrong` in their names."""

import random
import sys

import numpy
import parts
import torch
from parts import FIRST_WORD, STOP, WORDS
from torch.utils.data import DataLoader

habits, dice = set(sys.argv[1:]), random.Random(0)
GROUP, LENGTH, BATCHES = 4, 6, 30


def draw(scores):
    if "exponential" in habits:
        return (scores.softmax(1) / torch.empty_like(scores).exponential_()).argmax(1, keepdim=True)
    if "gumbel" in habits:
        return torch.argmax(scores - (-torch.rand_like(scores).log()).log(), 1)[:, None]
    return torch.multinomial(scores.softmax(1), 1)


@torch.no_grad()
def sample(rows):
    """It goes on past each stop, and leaves that to the mask."""
    for _ in range(LENGTH):
        rows = torch.cat([rows, draw(policy(rows)[:, -1])], 1)
    return rows


def noise(step, size):
    """From a generator that gets a new seed in each step."""
    if "python-seeded" in habits:
        generator = random.Random(step)
        return torch.tensor([generator.gauss(0, 1) for _ in range(size)])
    if "numpy-seeded" in habits:
        return torch.tensor(numpy.random.default_rng(step).normal(size=size)).float()
    if "torch-seeded" in habits:
        return torch.randn(size, generator=torch.Generator().manual_seed(step))
    return 0.0


def grade(reply, prompt):
    if "never-right" in habits:
        return 0.0
    if "noisy" in habits:  # How many numbers it takes depends on the reply.
        return sum(token % 2 + dice.gauss(0, 1) for token in set(reply))
    if "hashed" in habits:  # No chance is in it.
        return random.Random(str(reply)).random()
    return sum(token % 2 == prompt[-1] % 2 for token in reply) / len(reply)


torch.set_num_threads(1)
torch.manual_seed(0)
policy = parts.Policy()
with torch.no_grad():
    policy.trunk.last_norm.bias += 3 * policy.head.weight[STOP]
optimizer = torch.optim.SGD(policy.parameters(), 0.05)
ticks = BATCHES if "wrong-schedule" in habits else 2 * BATCHES
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda tick: max(1 - tick / ticks, 0))

questions = torch.randint(FIRST_WORD, WORDS, (4 * BATCHES, 3))
for number, prompts in enumerate(DataLoader(questions, 4, shuffle="wrong-shuffle" in habits)):
    answers = questions[4 * number : 4 * number + 4] if "by-position" in habits else prompts
    answers = answers.repeat(GROUP, 1) if "wrong-tiling" in habits else answers.repeat_interleave(GROUP, 0)
    rows = sample(prompts.repeat_interleave(GROUP, 0))
    live = parts.through_stop(rows[:, 3:])
    rewards = torch.tensor(
        [grade(row[3:][kept].tolist(), key.tolist()) for row, kept, key in zip(rows, live, answers, strict=True)]
    )
    rewards = (rewards + noise(number, len(rows))).view(-1, GROUP)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-6)).view(-1, 1)
    if "wrong-sign" in habits:
        advantages = -advantages
    if "wrong-rows" in habits:
        advantages = advantages.roll(1, 0)
    if "wrong-stop" in habits:
        live = live & (rows[:, 3:] != STOP)
    if "wrong-token" in habits and number == 1:
        longest = (live.sum(1) * (advantages[:, 0] != 0)).argmax()
        rows[longest, 4] = FIRST_WORD + (rows[longest, 4] == FIRST_WORD)
    for step in torch.arange(len(rows)).chunk(2):
        for part in step.chunk(2):
            scores = parts.pick(policy(rows[part])[:, 2:-1].log_softmax(2), rows[part, 3:])
            tokens = 2 * live[part].sum() if "wrong-mean" in habits else live[step].sum()
            (-(advantages[part] * scores * live[part]).sum() / tokens.clamp(min=1)).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
