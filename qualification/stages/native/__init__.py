"""Will the native libraries load, here or on a named target? They are parsed, never run."""

from qualification.core.stage import Stage
from qualification.stages.native import collect, judge, rules
from qualification.stages.native.config import Config

STAGE = Stage(
    Config,
    collect.collect,
    judge.judge,
    collect.describe,
    rules,
    single=True,
    waits=True,
    defaults=(Config(),),
    without_plan=True,
    keeps_work=lambda work: (work / "caches").exists(),
)
