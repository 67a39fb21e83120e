"""One step of one objective, on the node that runs it: a phase of the resume check, or the comparison of its arms."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

from qualification.core import exits, reference
from qualification.core.chains import arm_name
from qualification.core.command import PROBES, Exit
from qualification.core.findings import PASS, WARN
from qualification.core.folder import Folder, Recorder
from qualification.core.session import EXIT_FILE, Session, Shell
from qualification.io.messages import InputError
from qualification.io.text import parse_json, read_bytes
from qualification.resume import arms, collect, judge
from qualification.resume.config import Config
from qualification.resume.contract import contract_for
from qualification.resume.phases import PhaseRunner
from qualification.resume.records import CONTINUOUS, CONTROL, DYE, START_FILE, Phase, Start, phase_name
from qualification.stages.campaign import commands, observed, state, survey
from qualification.stages.campaign.state import Attempt, Job

SITE = "site"
# An earlier try may take a moment to notice that it was given up.
LOCK_SECONDS = 120
# SIGKILL and SIGTERM, directly or as a shell reports them, and a trainer's own word for it (EX_TEMPFAIL).
_FROM_OUTSIDE = (-9, -15, 137, 143, 75)


def stage_shared_files(job: Job) -> None:
    reference.stage(job.path)
    (job.path / SITE).mkdir(exist_ok=True)
    shutil.copy(PROBES / "witness.py", job.path / SITE / "sitecustomize.py")


def phase_of(job: Job, objective: str, step: str) -> Phase | None:
    split, last, arm = job.config.split, job.config.updates, arm_name((job.config.split,))
    places = {
        "continuous": (CONTINUOUS, 0, last, ""),
        "control": (CONTROL, 0, last, ""),
        "split": (arm, 0, split, ""),
        "resumed": (arm, split, last, ""),
        "dye": (arm, split, last, DYE),
    }
    if step not in places:
        return None
    name, start, stop, variant = places[step]
    return Phase(
        job.records.folder / state.OBJECTIVES / objective / name / phase_name(start, stop, variant), start, stop
    )


def _witnessed(job: Job, shell: Shell, workers: Path | None) -> Shell:
    site, env = job.path / SITE, dict(shell.subject.env)
    own = {"QUALIFY_WITNESS": str(site / "sitecustomize.py")} | ({"QUALIFY_WORKERS": str(workers)} if workers else {})
    if workers and not job.config.is_reference:  # Whose workers speak for themselves.
        own["PYTHONPATH"] = ":".join(filter(None, [str(site), env.get("PYTHONPATH")]))
    services = [name for name in env if name.startswith(("QUALIFY_SERVICE_", "SLURM_MASTER_NODE"))]
    forwarded = [*job.env, *job.secrets, *own, *services]
    env |= own | {"QUALIFY_FORWARD": ",".join(forwarded)}
    return dataclasses.replace(shell, subject=dataclasses.replace(shell.subject, env=env))


def _perform(runner: PhaseRunner, out: Recorder, step: str, again: bool, diagnose: bool) -> None:
    (chain,), last = runner.config.chains, runner.config.updates
    (split,), folder = chain, runner.folder(arm_name(chain))
    arms.undo_rewind(folder)
    if step in (CONTINUOUS, CONTROL):
        shutil.rmtree(runner.folder(step), ignore_errors=True)
        arms.run_unbroken(runner, step, out)
    elif step == "split":
        for stale in (folder, arms.saved_at(folder, split)):
            shutil.rmtree(stale, ignore_errors=True)
        if runner.run(folder, 0, split, arms.seed_of(chain, 0), out / arm_name(chain) / phase_name(0, split)):
            arms.copy_folder(folder, arms.saved_at(folder, split))
    elif step == "resumed":
        if again:
            shutil.rmtree(folder, ignore_errors=True)
            arms.copy_folder(arms.saved_at(folder, split), folder)
        runner.run(folder, split, last, arms.seed_of(chain, split), out / arm_name(chain) / phase_name(split, last))
    elif step == "dye":
        arms.run_dyed(runner, chain, split, last, out / arm_name(chain), DYE, arms.DYED_GROUPS)
    else:
        collect.examine(runner, out, diagnose)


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
    mine = job.records / state.ATTEMPTS / objective / f"{step}-{number}"
    reservation = mine.folder.read(state.ATTEMPT_FILE, Attempt).reservation
    apart = (job.records.folder / state.RESERVATIONS / str(reservation)).read(
        state.RESERVATION_FILE, state.Reservation
    ).gpus_each > 1
    work = job.path / "checkpoints" / objective
    with state.held(work.with_suffix(".lock"), LOCK_SECONDS) as free:
        if not free:
            raise SystemExit("an earlier try of this objective is still running")
        mine.record(state.NODE_FILE, survey.look(shell, job.path, [], cuda=False))
        if config.training:
            return observed.run(job, _witnessed(job, shell, None), objective, mine, reservation)
        check = commands.check_to_run(config, objective, job.model, job.prompts, apart)
        shell = _witnessed(job, shell, workers := shell.scratch())
        session = Session(shell.subject, work, shell.launcher, job.interpreter, job.path, job.path)
        out.record(START_FILE, start := Start(warm=False, one_at_a_time=True))
        _perform(
            PhaseRunner(check, contract_for(check, job.path), session, start), out, step, number > 1, config.diagnose
        )
        mine.record(
            state.WORKERS_FILE,
            [parse_json(read_bytes(path), path) for path in sorted(workers.glob("*.json"))],
            indent=None,
        )
        result = _result(phase_of(job, objective, step), step, reservation)
        # A trainer also crashes when a node under it is lost, so the conductor has the last word on that.
        mine.record(state.CRASHED_FILE if result.outcome == "crashed" else state.DONE_FILE, result)
        if step == config.steps[-1] and _passes(check, out.folder):
            shutil.rmtree(work, ignore_errors=True)


def _passes(check: Config, folder: Folder) -> bool:
    with contextlib.suppress(InputError):
        return all(finding.verdict in (PASS, WARN) for finding in judge.judge(check, folder).findings)
    return False
