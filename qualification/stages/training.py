"""Watches a trainer that nobody changed."""

from qualification.core.stage import Stage
from qualification.training import between, collect, facts, judge, rules
from qualification.training.config import Config

STAGE = Stage(
    Config,
    collect.collect,
    judge.judge,
    collect.describe,
    rules,
    collect.check_inputs,
    concurrent=True,
    narrates=True,
    public=facts.PUBLIC,
    report=facts.report,
    trained=between.trained,
)
