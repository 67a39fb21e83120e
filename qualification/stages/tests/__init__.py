"""A command, its exit status and its JUnit report, which have to agree."""

from qualification.core.facts import COUNTS
from qualification.core.stage import Stage
from qualification.stages.tests import collect, judge, rules

STAGE = Stage(collect.Config, collect.collect, judge.judge, collect.describe, rules, public=(COUNTS,))
