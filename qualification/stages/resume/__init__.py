"""Does a run that was saved and resumed end exactly where an unbroken one does? The trainer is a black box."""

from qualification.context.stage import Stage
from qualification.stages.resume import collect, judge
from qualification.stages.resume.config import DEFAULTS, Config

STAGE = Stage(Config, collect.collect, judge.judge, collect.describe, concurrent=True, defaults=DEFAULTS)
