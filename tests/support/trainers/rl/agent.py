"""An agent that calls a tool, healthy or with one fault. Usage: agent.py KIND, with a kind from kinds.toml.

Kinds that start with "ranks" run under torchrun, with two processes.
"""

import datetime
import multiprocessing
import os
import random
import statistics
import sys
from dataclasses import dataclass, field

import parts
import torch
import torch.distributed as dist
from parts import CALL, FIRST_WORD, LONGEST_REPLY, STOP, WORDS
from torch.nn.utils.rnn import pad_sequence

kind = sys.argv[1]
TASKS, ATTEMPTS, TURNS, MINI_BATCH, PACK, TEMPERATURE = 4, 4, 3, 8, 4, 0.9
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
SPLITS_GROUPS = kind.startswith("ranks-split")


@dataclass
class Episode:
    """The prompt and the turns. `drawn` and `scores` have an entry for each id."""

    prompt: list
    ids: list = field(default_factory=list)
    drawn: list = field(default_factory=list)
    scores: list = field(default_factory=list)
    advantage: float = 0.0

    def add(self, token, score=None):
        self.ids.append(token)
        self.drawn.append(score is not None)
        self.scores.append(score or 0.0)

    def has_room(self):
        return sum(self.drawn) < LONGEST_REPLY


@torch.no_grad()
def take_turn(model, contexts, budgets):
    """For each context, tokens and their log-probabilities, up to a call, a stop or the end of its budget."""
    ids, mask = parts.left_padded(contexts)
    turns, finished = [[] for _ in contexts], [False] * len(contexts)
    while not all(finished):
        logs = (model(ids, mask, parts.positions_of(mask))[:, -1] / TEMPERATURE).log_softmax(1)
        # A finished row stays in the batch and draws like the others. Its draws are thrown away.
        tokens = torch.multinomial(logs.exp(), 1)[:, 0]
        kept = ~torch.tensor(finished)
        for row, (token, score) in enumerate(zip(tokens.tolist(), parts.pick(logs, tokens).tolist(), strict=True)):
            if not finished[row]:
                turns[row].append((token, score))
                finished[row] = token in (CALL, STOP) or len(turns[row]) == budgets[row]
        ids, mask = torch.cat([ids, (tokens * kept)[:, None]], 1), torch.cat([mask, kept.long()[:, None]], 1)
    return turns


def serve(pipe, trainers_end, seed):
    trainers_end.close()  # Or this process would not notice the trainer's death.
    engine = parts.Policy()
    if kind != "forked-twins":  # A forked process inherits the generator's state.
        torch.manual_seed(seed)
    for request, content in iter(pipe.recv, None):
        if request == "weights":
            engine.load_state_dict({name: torch.tensor(values) for name, values in content.items()}, strict=False)
        else:
            pipe.send(take_turn(engine, *content))


class Workers:
    """Samplers in forked processes, which share out the rows of each turn."""

    def __init__(self, count):
        self.pipes, self.processes = [], []
        for index in range(count):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(
                target=serve, args=(theirs, ours, 100 + index), daemon=True
            )
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def sync(self, is_first):
        if kind == "forked-synced-once" and not is_first:
            return
        weights = {name: values.tolist() for name, values in policy.state_dict().items()}
        if kind == "forked-vectors-unsynced" and not is_first:  # Updates carry the matrices, but no norms or biases.
            weights = {name: values for name, values in weights.items() if isinstance(values[0], list)}
        for pipe in self.pipes:
            pipe.send(("weights", weights))

    def take_turn(self, contexts, budgets):
        turns, count = [None] * len(contexts), len(self.pipes)
        for index, pipe in enumerate(self.pipes[: len(contexts)]):
            pipe.send(("turn", (contexts[index::count], budgets[index::count])))
            turns[index::count] = pipe.recv()
        return turns

    def close(self):
        for pipe, process in zip(self.pipes, self.processes, strict=True):
            pipe.send(None)
            process.join(30)


def tool(ids):
    if kind == "random-tool":
        return [dice.randrange(FIRST_WORD, WORDS) for _ in range(dice.randint(1, 3))]
    return [FIRST_WORD + sum(ids) % (WORDS - FIRST_WORD), FIRST_WORD + len(ids) % (WORDS - FIRST_WORD)]


def play(prompts):
    episodes = [Episode(prompt) for prompt in prompts]
    for episode in episodes:
        for token in episode.prompt:
            episode.add(token)
    waiting = episodes
    for number in range(TURNS):
        contexts = [episode.ids for episode in waiting]
        budgets = [LONGEST_REPLY - sum(episode.drawn) for episode in waiting]
        turns = workers.take_turn(contexts, budgets) if workers else take_turn(policy, contexts, budgets)
        for episode, turn in zip(waiting, turns, strict=True):
            for token, score in turn:
                episode.add(token, score)
        waiting = [episode for episode in waiting if episode.ids[-1] == CALL and episode.has_room()]
        if not waiting or number == TURNS - 1:
            break
        for episode in waiting:
            for token in tool(episode.ids):
                episode.add(token)
    return episodes


def reward_of(episode):
    said = [token for token, drawn in zip(episode.ids, episode.drawn, strict=True) if drawn]
    return sum(token % 2 == episode.prompt[-1] % 2 for token in said) / len(said) + 0.3 * (CALL in said[:-1])


def assign_advantages(episodes):
    # The first token alone does not tell two tasks apart.
    keys = [tuple(episode.prompt[:1] if kind == "grouped-by-prefix" else episode.prompt) for episode in episodes]
    rewards = [reward_of(episode) for episode in episodes]
    print(f"reward {statistics.mean(rewards):.3f} deviation {statistics.stdev(rewards):.3f}")
    results, start = list(zip(keys, rewards, strict=True)), 0
    if SPLITS_GROUPS:
        gathered = [None] * RANKS
        dist.all_gather_object(gathered, results)
        results = [result for share in gathered for result in share]
        start = 0 if kind == "ranks-split-first-share" else RANK * len(episodes)
    for episode, (key, reward) in zip(episodes, results[start:], strict=False):
        episode.advantage = reward - statistics.mean(paid for other, paid in results if other == key)


def as_tensors(episode):
    ids, drawn, scores = torch.tensor(episode.ids), torch.tensor(episode.drawn), torch.tensor(episode.scores)
    seen = torch.ones_like(drawn)
    is_result = ~drawn & (torch.arange(len(ids)) >= len(episode.prompt))
    if kind == "results-rewritten":  # The transcript is rendered again, with a placeholder for each result.
        ids = ids.masked_fill(is_result, FIRST_WORD)
    if kind == "results-hidden":  # Masked from attention, and not only from the loss.
        seen = ~is_result
    if kind == "scores-skip-results":  # The sampler's scores are joined with no gaps for the tool's tokens.
        scores = torch.cat([scores[~is_result], scores[is_result]])
    if kind == "stop-from-template":  # The stop is stripped from the turn, and comes back as the template's.
        drawn = drawn & (ids != STOP)
    advantages = torch.full((len(ids),), episode.advantage)
    return {
        "ids": ids,
        "seen": seen,
        "positions": torch.arange(len(ids)),
        "trained": drawn,
        "old": scores,
        "advantages": advantages,
    }


def collate(episodes):
    rows = [as_tensors(episode) for episode in episodes]
    if kind.startswith("packed"):
        packs = [rows[start : start + PACK] for start in range(0, len(rows), PACK)]
        rows = [{name: torch.cat([row[name] for row in pack]) for name in pack[0]} for pack in packs]
    return {name: pad_sequence([row[name] for row in rows], batch_first=True) for name in rows[0]}


class FusedScores(torch.autograd.Function):
    """Log-probabilities from hidden states, a row at a time, so that a batch's logits are never held."""

    @staticmethod
    def forward(ctx, hidden, weight, targets):
        ctx.save_for_backward(hidden, weight, targets)
        rows = zip(hidden, targets, strict=True)
        return torch.stack([parts.pick((row @ weight.T / TEMPERATURE).log_softmax(1), tokens) for row, tokens in rows])

    @staticmethod
    def backward(ctx, gradient):
        hidden, weight, targets = ctx.saved_tensors
        for_hidden, for_weight = torch.zeros_like(hidden), torch.zeros_like(weight)
        for index, row in enumerate(hidden):
            slopes = torch.eye(WORDS)[targets[index]] - (row @ weight.T / TEMPERATURE).softmax(1)
            slopes = slopes * gradient[index, :, None] / TEMPERATURE
            for_hidden[index] = slopes @ weight
            for_weight += slopes.T @ row
        return for_hidden, for_weight, None


def plain_scores(hidden, weight, targets):
    return parts.pick((torch.nn.functional.linear(hidden, weight) / TEMPERATURE).log_softmax(2), targets)


def new_scores(batch):
    ids, mask, positions = batch["ids"], batch["seen"], batch["positions"]
    if kind == "packed":  # The model looks for restarts only when it has no mask. "packed-leaky" passes one.
        mask = None
    if kind in ("packed-block-mask", "packed-positions-run-on"):
        mask = parts.same_document(positions)
    if kind == "packed-positions-run-on":
        positions = torch.arange(ids.shape[1]).expand_as(ids)
    if kind.startswith("fused"):
        score = plain_scores if kind == "fused-plain" else FusedScores.apply
        return score(policy.trunk(ids, mask, positions)[:, :-1], policy.head.weight, ids[:, 1:])
    return parts.pick((model(ids, mask, positions)[:, :-1] / TEMPERATURE).log_softmax(2), ids[:, 1:])


def step(episodes):
    batch = collate(episodes)
    trained, old, advantages = (batch[name][:, 1:] for name in ("trained", "old", "advantages"))
    if kind == "fused-old-shifted":  # Shifted as the inputs are, and not as the targets.
        old = batch["old"][:, :-1]
    losses = parts.clipped_loss((new_scores(batch) - old).exp(), advantages, 0.2, 0.2)
    tokens = trained.sum()
    if RANKS > 1:
        dist.all_reduce(tokens)
    optimizer.zero_grad()
    # The ranks' gradients are averaged, so each is scaled up to give a mean over all their tokens.
    (RANKS * (losses * trained).sum() / tokens).backward()
    optimizer.step()


def next_prompts():
    """This rank's prompts. Every rank draws all the tasks, so that they agree on them."""
    tasks = []
    while len(tasks) < TASKS * RANKS:
        task = [FIRST_WORD + len(tasks) % 2, *source.choices(range(FIRST_WORD, WORDS), k=source.randint(2, 4))]
        if task not in tasks:
            tasks.append(task)
    prompts = [task for task in tasks for _ in range(ATTEMPTS)]
    if SPLITS_GROUPS:
        return prompts[RANK::RANKS]
    return prompts[RANK * TASKS * ATTEMPTS : (RANK + 1) * TASKS * ATTEMPTS]


torch.set_num_threads(1)
torch.manual_seed(0)
source, dice = random.Random(0), random.Random(1)
model = policy = parts.Policy()
with torch.no_grad():  # Lean towards calls and stops, so that many episodes have both.
    policy.trunk.last_norm.bias += 4 * policy.head.weight[CALL] + 3 * policy.head.weight[STOP]
workers = None
if kind.startswith("forked"):
    workers = Workers(2 if kind in ("forked-pair", "forked-twins") else 1)
if kind.startswith("ranks"):
    dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=5))
    model = torch.nn.parallel.DistributedDataParallel(policy)
    torch.manual_seed(1 if kind == "ranks-seeded-alike" else 1 + RANK)
optimizer = torch.optim.SGD(model.parameters(), 0.2, momentum=0.8)

for rollout in range(parts.ROLLOUTS):
    if workers:
        workers.sync(is_first=rollout == 0)
    episodes = play(next_prompts())
    assign_advantages(episodes)
    for start in range(0, len(episodes), MINI_BATCH):
        step(episodes[start : start + MINI_BATCH])

if workers:
    workers.close()
if dist.is_initialized():
    dist.destroy_process_group()
