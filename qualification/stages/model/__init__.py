"""Holds a model's modules against its config, the plan and the float64 oracle; and a draft export against its contract."""

from qualification.core.facts import COUNTS
from qualification.core.stage import Stage
from qualification.stages.model import collect, judge, rules
from qualification.stages.model.config import DEFAULTS, Config

STAGE = Stage(
    Config,
    collect.collect,
    judge.judge,
    collect.describe,
    rules,
    collect.check_inputs,
    concurrent=True,
    defaults=DEFAULTS,
    without_plan=True,
    public=(COUNTS,),
)
