"""Is what is installed what was locked, whole, consistent, and what Python would really import?"""

from qualification.core.stage import Stage
from qualification.stages.deps import collect, judge, lock, rules
from qualification.stages.deps.config import Config

STAGE = Stage(
    Config,
    collect.collect,
    judge.judge,
    collect.describe,
    rules,
    lock.check_inputs,
    single=True,
    defaults=(Config(),),
    without_plan=True,
)
