"""The resume check on this host."""

from qualification.core.stage import Stage
from qualification.resume import collect, judge
from qualification.resume.config import DEFAULTS, Config

STAGE = Stage(Config, collect.collect, judge.judge, collect.describe, concurrent=True, defaults=DEFAULTS)
