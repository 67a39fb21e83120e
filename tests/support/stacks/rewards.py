"""A random model gets no sum right, so it is paid for its digits."""

import torch


def compute_score(solution_str, **_):
    """As verl calls it."""
    return sum(int(letter) + 1 for letter in solution_str if letter.isdigit()) / 20


def reward_func(queries, prompts, *_, **__):
    """As OpenRLHF calls it."""
    replies = [query.removeprefix(prompt) for query, prompt in zip(queries, prompts, strict=True)]
    scores = torch.tensor([compute_score(reply) for reply in replies])
    return {"rewards": scores, "scores": scores}


async def for_slime(args, sample, **_):
    return compute_score(sample.response)
