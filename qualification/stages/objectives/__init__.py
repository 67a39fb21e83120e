"""Calls a loss or an estimator in the subject, and holds its value and raw gradient against the float64 oracle."""

from qualification.core.stage import Stage
from qualification.stages.objectives import collect, judge, rules
from qualification.stages.objectives.config import DEFAULTS, Config

STAGE = Stage(
    Config, collect.collect, judge.judge, collect.describe, rules, concurrent=True, defaults=DEFAULTS, without_plan=True
)
