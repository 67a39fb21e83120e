"""The resume check end to end, on real weights and GPUs: on this host, on Ray or on SLURM.

`collect` prepares a folder that every node can reach (state.py). A conductor hands its phases to `worker` processes on
the nodes, which read the checkpoints there. Only their records come back.
"""

from qualification.core.stage import Stage
from qualification.resume import migration
from qualification.stages.campaign import collect, facts, judge, preflight, rules
from qualification.stages.campaign.config import Config

STAGE = Stage(
    Config,
    collect.collect,
    judge.judge,
    collect.describe,
    rules,
    preflight.check_inputs,
    migrate=migration.with_listed_groups,
    single=True,
    defaults=(Config(),),
    group="gpu",
    after=("cpu",),
    narrates=True,
    commands=collect.first_commands,
    public=facts.PUBLIC,
    report=facts.report,
    limits=facts.limits,
)
