"""Is this training data well formed, what its manifest says, and apart from its validation split?"""

from qualification.core.stage import Stage
from qualification.stages.data import collect, config, judge, rules

STAGE = Stage(config.Config, collect.collect, judge.judge, config.describe, rules, config.check_inputs)
