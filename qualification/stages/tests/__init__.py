"""A command, its exit status and its JUnit report, which have to agree."""

from qualification.context.stage import Stage
from qualification.stages.tests import collect, judge

STAGE = Stage(collect.Config, collect.collect, judge.judge, collect.describe)
