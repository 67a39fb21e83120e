"""One step of one objective, on the node that runs it: a phase of the resume check, or the comparison of its arms."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

from qualification.core import exits, reference
from qualification.core.command import Exit
from qualification.core.findings import PASS, WARN
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE, Session, Shell
from qualification.io.messages import InputError
from qualification.io.text import parse_json, read_bytes
from qualification.resume import arms, collect, dyed_runs, folders, judge
from qualification.resume.config import Config
from qualification.resume.contract import Contract, contract_for
from qualification.resume.phases import PhaseRunner
from qualification.resume.records import DYE, Phase, Start
from qualification.runs import bootstrap
from qualification.runs.run import Run
from qualification.stages.campaign import commands, observed, state, survey
from qualification.stages.campaign.config import Config as CampaignConfig
from qualification.stages.campaign.state import Attempt, Job

# An earlier try may take a moment to notice that it was given up.
LOCK_SECONDS = 120
# SIGKILL and SIGTERM, directly or as a shell reports them, and a trainer's own word for it (EX_TEMPFAIL).
_FROM_OUTSIDE = (-9, -15, 137, 143, 75)


def stage_shared_files(job: Job) -> None:
    reference.stage(job.path)
    bootstrap.stage(job.path)


def runs_by_step(contract: Contract, split: int) -> dict[str, Run]:
    """The one step that is not among them compares them."""
    saving, resumed = arms.split(contract, (split,))
    return {
        "continuous": arms.continuous(contract),
        "control": arms.control(contract),
        "split": saving,
        "resumed": resumed,
        "dye": arms.variant(contract, resumed, DYE),
    }


def phase_of(job: Job, objective: str, step: str) -> Phase | None:
    run = runs_by_step(contract_for(job.config.check_of(objective), job.path), job.config.split).get(step)
    return Phase(job.records.folder / state.OBJECTIVES / objective / run.name, run.start, run.stop) if run else None


def _witnessed(job: Job, shell: Shell, workers: Path | None) -> Shell:
    """Its commands record where they ran, into `workers`. Without that folder, the observer does it."""
    env, added = shell.subject.env, {"QUALIFY_WITNESS": str(bootstrap.stage(job.path) / bootstrap.WITNESS_FILE)}
    if workers:
        added["QUALIFY_WORKERS"] = str(workers)
        if job.config.is_reference:
            added["QUALIFY_WORKERS_RECORD_THEMSELVES"] = "1"
        else:  # So that it is among the variables which the trainer passes on.
            added["PYTHONPATH"] = bootstrap.python_path(job.path, env)
    services = [name for name in env if name.startswith(("QUALIFY_SERVICE_", "SLURM_MASTER_NODE"))]
    env = {**env, **added, "QUALIFY_FORWARD": ",".join([*job.env, *job.secrets, *added, *services])}
    return dataclasses.replace(shell, subject=dataclasses.replace(shell.subject, env=env))


def _perform(runner: PhaseRunner, config: CampaignConfig, step: str, again: bool) -> None:
    """It first clears whatever an earlier try of the step has left."""
    runs = runs_by_step(runner.contract, config.split)
    folders.undo_rewind(runner.folder_of(runs["split"]))
    if step not in runs:
        return collect.examine(runner, config.diagnose)
    if step == "dye":
        return dyed_runs.run(runner, runs["resumed"])
    run, folder = runs[step], runner.folder_of(runs[step])
    if not run.parent:
        shutil.rmtree(folder, ignore_errors=True)
    elif again:
        folders.restore(folder, run.start)
    if runner.run(run) and step == "split":
        folders.remember(folder, run.stop)


def _result(phase: Phase | None, step: str, reservation: int) -> Attempt:
    """A trainer may refuse the dye, which is for the judge to weigh."""
    if not phase or not phase.folder.has(EXIT_FILE):
        return Attempt(reservation, "done")
    ended = phase.folder.read(EXIT_FILE, Exit)
    if ended.status is None or ended.status in _FROM_OUTSIDE:
        return Attempt(reservation, "interrupted" if ended.timed_out else "lost", f"the trainer {ended.ending}")
    if full := exits.unfinished(phase.folder, "campaign", "a phase"):
        return Attempt(reservation, "interrupted", full.message)
    return Attempt(reservation, "done" if phase.usable or step == "dye" else "crashed")


def run(job: Job, shell: Shell, objective: str, step: str, number: int) -> None:
    config, out = job.config, job.records / state.OBJECTIVES / objective
    attempt = job.records / state.ATTEMPTS / objective / f"{step}-{number}"
    reservation = attempt.folder.read(state.ATTEMPT_FILE, Attempt).reservation
    apart = (job.records.folder / state.RESERVATIONS / str(reservation)).read(
        state.RESERVATION_FILE, state.Reservation
    ).gpus_each > 1
    work = job.path / "checkpoints" / objective
    with state.held(work.with_suffix(".lock"), LOCK_SECONDS) as free:
        if not free:
            raise SystemExit("an earlier try of this objective is still running")
        attempt.record(state.NODE_FILE, survey.look(shell, job.path, [], cuda=False))
        if config.training:
            return observed.run(job, _witnessed(job, shell, None), objective, attempt, reservation)
        check = commands.check_to_run(config, objective, job.model, job.prompts, apart)
        shell = _witnessed(job, shell, workers := shell.scratch())
        session = Session(shell.subject, work, shell.launcher, job.interpreter, job.path, job.path)
        _perform(PhaseRunner(check, session, out, Start(warm=False, one_at_a_time=True)), config, step, number > 1)
        attempt.record(
            state.WORKERS_FILE,
            [parse_json(read_bytes(path), path) for path in sorted(workers.glob("*.json"))],
            indent=None,
        )
        result = _result(phase_of(job, objective, step), step, reservation)
        # A trainer also crashes when a node under it is lost, so the conductor has the last word on that.
        attempt.record(state.CRASHED_FILE if result.outcome == "crashed" else state.DONE_FILE, result)
        if step == config.steps[-1] and _passes(check, out.folder):
            shutil.rmtree(work, ignore_errors=True)


def _passes(check: Config, folder: Folder) -> bool:
    with contextlib.suppress(InputError):
        return all(finding.verdict in (PASS, WARN) for finding in judge.judge(check, folder).findings)
    return False
