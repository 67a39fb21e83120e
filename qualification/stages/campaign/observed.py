"""A `[[campaign.training]]` entry: the whole training check as one step, on a node of the campaign."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from qualification.checks.layout import CONTINUOUS
from qualification.core.findings import Outcome
from qualification.core.folder import Folder, Recorder
from qualification.core.session import Session, Shell
from qualification.probes.closed_ray import NODES
from qualification.stages.campaign import state
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.state import Attempt, Job
from qualification.training import collect, judge
from qualification.training.endings import ending


def _own_places(env: Mapping[str, str]) -> list[str]:
    """The campaign's nodes and services, which its runs may reach."""
    places = [*env[NODES].split(","), "localhost"] if env.get(NODES) else []
    for name, urls in env.items():
        if name.startswith("QUALIFY_SERVICE_"):
            places += [urlsplit(url).netloc for url in urls.split(",")]
    return places


def run(job: Job, shell: Shell, name: str, attempt: Recorder, reservation: int) -> None:
    out = job.records / state.OBJECTIVES / name
    if out.folder.has():
        shutil.move(out.path, attempt.path / "earlier")
    # Workers on other nodes read the observer from this folder, and write their events and checkpoints into it.
    session = Session(shell.subject, shell.work, shell.launcher, job.interpreter, Path(job.cwd), shell.work)
    config = job.config.training_of(name)
    config = msgspec.structs.replace(config, allow=(*config.allow, *_own_places(shell.subject.env)))
    collect.collect(config, session, out, in_campaign=True)
    attempt.record(state.WORKERS_FILE, ending(out.folder, CONTINUOUS)[0].witnesses, indent=None)
    rules = {finding.rule for finding in outcome(job.config, job.records.folder, name).findings}
    # A trainer also crashes when a node under it is lost, so the conductor has the last word on that.
    if "training.crashed" in rules:
        attempt.record(state.CRASHED_FILE, Attempt(reservation, "crashed"))
    else:
        attempt.record(state.DONE_FILE, Attempt(reservation, "lost" if "training.stopped" in rules else "done"))


def outcome(config: Config, records: Folder, name: str) -> Outcome:
    return judge.judge(config.training_of(name), records / state.OBJECTIVES / name)
