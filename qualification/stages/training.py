"""Watches a trainer that nobody changed."""

from qualification.checks import registry
from qualification.core.catalogue import declared_in
from qualification.core.stage import Stage
from qualification.training import collect, comparing, facts, judge, required, rules
from qualification.training.config import Config

STAGE = Stage(
    Config,
    collect.collect,
    judge.judge,
    collect.describe,
    lambda: (*registry.rules(), required.CHECK_MISSING, *declared_in(rules)),
    collect.check_inputs,
    concurrent=True,
    narrates=True,
    public=facts.PUBLIC,
    report=facts.report,
    trained=comparing.trained,
)
