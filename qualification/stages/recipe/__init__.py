"""Runs a launch script with its launch intercepted, and holds the arguments that it resolved against the plan."""

from qualification.core.sections import Column
from qualification.core.stage import Stage
from qualification.stages.recipe import collect, judge, rules

STAGE = Stage(
    collect.Config,
    collect.collect,
    judge.judge,
    collect.describe,
    rules,
    report=lambda entries: [Column(2, "Recipe", {name: entry.verdict for name, entry in entries.items()})],
)
