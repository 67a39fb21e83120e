"""The resume check on this host."""

from qualification.context.stage import Stage
from qualification.resumption import collect, judge
from qualification.resumption.config import DEFAULTS, Config

STAGE = Stage(Config, collect.collect, judge.judge, collect.describe, concurrent=True, defaults=DEFAULTS)
