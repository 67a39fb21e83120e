"""Gives a grader responses whose grade is known, derived from its own rows, and sees what it accepts and rejects."""

from qualification.core.facts import COUNTS
from qualification.core.stage import Stage
from qualification.stages.reward import collect, judge, rules
from qualification.stages.reward.config import Config

STAGE = Stage(Config, collect.collect, judge.judge, collect.describe, rules, collect.check_inputs, public=(COUNTS,))
