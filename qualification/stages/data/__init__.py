"""Is this training data well formed, what its manifest says, and apart from its validation split?"""

from qualification.core.stage import Stage
from qualification.stages.data import collect, judge, rules

STAGE = Stage(collect.Config, collect.collect, judge.judge, collect.describe, rules, collect.check_inputs)
