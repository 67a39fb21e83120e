"""Runs a launch script with its launch intercepted, and holds the arguments that it resolved against the plan."""

from qualification.core.stage import Stage
from qualification.stages.recipe import collect, judge

STAGE = Stage(collect.Config, collect.collect, judge.judge, collect.describe)
