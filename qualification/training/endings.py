"""What the end of one observed command means."""

from qualification.checks import early_end
from qualification.checks.rollouts import weights
from qualification.core import exits, reference
from qualification.core import rules as common
from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.history import stored
from qualification.history.records import Observed
from qualification.io.messages import count
from qualification.training import gpu_needs, rules, withheld

STAGE = "training"


def ending(
    entry: Folder, name: str, may_idle: bool = False, histories: stored.Histories | None = None
) -> tuple[Observed, Finding | None]:
    """The finding says why the run cannot be relied on."""
    folder, what = entry / name, f"the command ({name})"
    run, log = (histories.read if histories else stored.read)(folder), folder.place(LOG_FILE)
    if not stored.exists(folder):
        return run, common.NOT_RUN.of(STAGE)(folder.name, f"there is no record of {what}")
    if run.broken:
        return run, common.HARNESS_ERROR(log, "the observer broke", actual=run.broken[0])
    if run.blocked:  # Only in a bundle from before there was a supervisor.
        return run, rules.WOULD_WRITE(log, f"{what} was stopped before it changed {run.blocked[0]}")
    if run.needs_gpu:
        return run, gpu_needs.refused(run, what, log)
    if run.unsent:
        return run, weights.unsent(run)
    problem = _problem(folder, run, what, may_idle)
    if problem and problem.rule != common.STOPPED.of(STAGE).id:
        return run, gpu_needs.blame(folder, run, what) or withheld.blame(folder, what) or problem
    return run, problem


def _problem(folder: Folder, run: Observed, what: str, may_idle: bool) -> Finding | None:
    if not run.done and (refusal := exits.refused(folder, STAGE, what)):
        return refusal
    after = f"{what}, after {count(run.done, 'update')}," if run.done else what
    if not run.stopped and (problem := exits.problem(folder, STAGE, after)):
        return problem
    if problem := early_end.hidden_crash(run, what, folder.place(LOG_FILE), exits.last_lines(folder, 12)):
        return problem
    if run.ranks or may_idle:
        return None
    reason = "no Python process of it stepped a PyTorch optimizer"
    if not run.processes:
        reason = "the observer got into no Python process"
    return rules.NO_UPDATES(folder.place(LOG_FILE), f"{what} ended, and {reason}", actual=exits.last_lines(folder, 12))


def of_reference(problem: Finding) -> Finding:
    return reference.missing_package(problem) or problem
