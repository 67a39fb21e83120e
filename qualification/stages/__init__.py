"""Every stage, in running order. `native` is the last on the CPU, so that it sees the libraries which the others generated."""

from typing import Any

from qualification.core.stage import Stage
from qualification.stages import (
    campaign,
    data,
    deps,
    imports,
    learning,
    model,
    native,
    objectives,
    recipe,
    resume,
    reward,
    sources,
    tests,
    training,
)

STAGES: dict[str, Stage[Any]] = {
    "deps": deps.STAGE,
    "sources": sources.STAGE,
    "imports": imports.STAGE,
    "recipe": recipe.STAGE,
    "tests": tests.STAGE,
    "data": data.STAGE,
    "reward": reward.STAGE,
    "objectives": objectives.STAGE,
    "model": model.STAGE,
    "resume": resume.STAGE,
    "training": training.STAGE,
    "learning": learning.STAGE,
    "native": native.STAGE,
    "campaign": campaign.STAGE,
}
