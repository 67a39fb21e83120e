"""A command, its exit status and its JUnit report, which have to agree."""

from qualification.core.stage import Stage
from qualification.stages.tests import collect, judge

STAGE = Stage(collect.Config, collect.collect, judge.judge, collect.describe)
