"""verl and slime, which call a reward function in their own process. Neither needs to be imported for it."""

from collections.abc import Mapping
from typing import Any

from qualification.rewards.mathematics import grading


def compute_score(
    data_source: object, solution_str: str, ground_truth: object, extra_info: Mapping[str, Any] | None = None, **_: Any
) -> float:
    """For verl. A row's `extra_info` holds its `module` and its `question`."""
    return grading.score(solution_str, {**(extra_info or {}), "answer": ground_truth})


async def reward(args: object, sample: Any, **_: Any) -> float | list[float]:
    """For slime, which passes one sample or a group. A row's `metadata` holds its `module` and its `question`."""

    def score(one: Any) -> float:
        return grading.score(one.response, {**one.metadata, "answer": one.label})

    return list(map(score, sample)) if isinstance(sample, list) else score(sample)
