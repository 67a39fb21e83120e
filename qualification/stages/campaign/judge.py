"""The campaign's verdicts: one for the campaign itself, and one for each objective.

An objective passes only if every step finished, the resume check passes on their records, and each ran where the plan says.
"""

from collections.abc import Iterator

import msgspec

from qualification.core import rules as common
from qualification.core.catalogue import declared_in, find
from qualification.core.facts import MEASURES, NOT_SHOWN, REHEARSAL
from qualification.core.findings import PASS, WARN, Facts, Finding, Outcome
from qualification.core.folder import Folder
from qualification.core.subject import SUBJECT_FILE, Interpreter
from qualification.io.messages import InputError, count
from qualification.resume import judge as resume_check
from qualification.resume import rules as resume_rules
from qualification.resume.records import CONTINUOUS, CONTROL, Arm
from qualification.stages.campaign import measures, observed, rules, state, workers
from qualification.stages.campaign.collect import KEPT_FILE
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.facts import DEVICE, GPUS, LAUNCHER, REAL_WEIGHTS
from qualification.stages.campaign.inputs import Inputs
from qualification.stages.campaign.state import Attempt, Node, Obstacle, Reservation, Worker

SIGNAL = (
    "Use prompts that the model gets right only some of the time, so that rewards differ within a group."
    " More `response_tokens`, a larger `group_size` or a graded `reward` also help."
)
_NO_BATCH = "the rewards within every group are equal"


def judge(config: Config, folder: Folder) -> Outcome:
    label = "CPU rehearsal: " if config.device == "cpu" else ""
    facts = DEVICE(config.device) | LAUNCHER(config.launcher) | REHEARSAL(config.device == "cpu")
    reservations = state.numbered(folder / state.RESERVATIONS)
    findings = [_obstacle(place) for place in (folder, *reservations[-1:]) if place.has(state.OBSTACLE_FILE)]
    if not reservations:
        return Outcome(findings, facts=facts)
    qualified = Folder(folder.root).read(SUBJECT_FILE, Interpreter)
    nodes = [
        [(reservation / state.NODES).read(name, Node) for name in (reservation / state.NODES).children()]
        for reservation in reservations
    ]
    findings += workers.environment(qualified, nodes[-1])
    if folder.has(KEPT_FILE):
        findings.append(rules.KEPT(folder.read(KEPT_FILE, str), "the checkpoints of what did not pass were kept"))
    parts = {name: _objective(config, folder, name, qualified, facts | MEASURES(None), label) for name in config.names}
    started = {name: part for name, part in parts.items() if (folder / state.ATTEMPTS).has(name) or not findings}
    hours = f"{state.spent(folder):.3g} {'stand-in ' if label else ''}GPU-hours"
    coverage = f"{label}{config.launcher}, {count(max(map(len, nodes)), 'node')}, {count(len(reservations), 'sitting')}, {hours}"
    # An obstacle that was waived must not leave a pass for the objectives that it kept from starting.
    complete = len(started) == len(parts)
    return Outcome(parts={config.name: Outcome(findings, coverage if complete else "", facts), **started})


def _obstacle(folder: Folder) -> Finding:
    obstacle = folder.read(state.OBSTACLE_FILE, Obstacle)
    rule = find((*declared_in(rules), *declared_in(common)), f"campaign.{obstacle.rule}")
    if not rule:
        raise InputError(f"{folder.place(state.OBSTACLE_FILE)}: there is no rule {obstacle.rule}")
    return rule(obstacle.where, obstacle.message, actual=obstacle.detail, hint=obstacle.hint)


def _attempt(folder: Folder) -> Attempt:
    return folder.read(state.DONE_FILE if folder.has(state.DONE_FILE) else state.ATTEMPT_FILE, Attempt)


def _history(config: Config, folder: Folder, name: str) -> Iterator[Finding]:
    waiting = state.next_step(config, folder, name)
    for step in config.steps:
        tries = state.attempts(folder, name, step)
        if step == waiting:
            last = _attempt(tries[-1]) if tries else Attempt(0, "interrupted")
            lost = last.outcome in ("lost", "running")
            what = "did not finish" if tries else "did not start"
            if lost:
                what = f"was lost in {count(len(tries), 'try', 'tries')}"
            place = tries[-1].name if tries else folder.name
            yield (rules.LOST if lost else rules.UNFINISHED)(place, f"the step `{step}` {what}", actual=last.detail)
        elif len(tries) > 1:
            earlier = ", ".join(_attempt(attempt).outcome.replace("running", "lost") for attempt in tries[:-1])
            # A trainer that hung or was killed, on a node that lived, may itself be at fault.
            doubtful = any(_attempt(attempt).detail.startswith("the trainer") for attempt in tries[:-1])
            message = f"the step `{step}` took {len(tries)} tries ({earlier}); all are kept"
            yield rules.RETRIED(tries[0].name, message, WARN if doubtful else PASS)


def _reworded(finding: Finding, is_reference: bool) -> Finding:
    if finding.rule == "resume.branch-unreached":  # With one step per rollout, no clip can act.
        return msgspec.structs.replace(finding, verdict=PASS)
    if finding.rule == "resume.crashed" and _NO_BATCH in finding.actual:
        return resume_rules.NO_LEARNING(finding.where, _NO_BATCH, hint=SIGNAL)
    if finding.rule == "resume.crashed" and is_reference and "CUDA out of memory" in finding.actual:
        return rules.GPU_MEMORY(finding.where, "the reference trainer ran out of GPU memory")
    return msgspec.structs.replace(finding, hint=SIGNAL) if finding.rule == "resume.no-learning" else finding


def _observed(
    config: Config, check: Outcome, findings: list[Finding], seen: dict[str, list[Worker]], facts: Facts, label: str
) -> Outcome:
    if not check.coverage:
        return Outcome([*findings, *check.findings], facts=check.facts | facts)
    gpus = set().union(*map(workers.uuids, seen.values()))
    findings = [*findings, *check.findings, *workers.devices(config, seen, False)]
    where = label or f"on {count(len(gpus), 'GPU')}: "
    facts = check.facts | facts | GPUS(len(gpus))
    if limits := workers.unqualified(worker for of_step in seen.values() for worker in of_step):
        facts |= NOT_SHOWN([*(NOT_SHOWN.of(facts) or ()), *limits])
    return Outcome(findings, where + check.coverage, facts)


def _objective(config: Config, folder: Folder, name: str, qualified: Interpreter, facts: Facts, label: str) -> Outcome:
    findings = list(_history(config, folder, name))
    finished = {
        step: state.attempts(folder, name, step)[-1]
        for step in config.steps
        if state.outcome(folder, name, step) in ("done", "crashed")
    }
    nodes = [attempt.read(state.NODE_FILE, Node) for attempt in finished.values()]
    seen = {
        step: attempt.read(state.WORKERS_FILE, list[Worker]) for step, attempt in finished.items() if step != "examine"
    }
    findings += workers.environment(qualified, [*nodes, *(worker for of_step in seen.values() for worker in of_step)])
    if state.next_step(config, folder, name):
        return Outcome(findings, facts=facts)
    if config.training:
        return _observed(config, observed.outcome(config, folder, name), findings, seen, facts, label)
    records = folder / state.OBJECTIVES / name
    check = resume_check.judge(config.check_of(name), records)
    crashed = "examine" not in finished
    findings += (
        _reworded(finding, config.is_reference)
        for finding in check.findings
        if not (crashed and finding.rule == "resume.not-run")
    )
    facts = check.facts | facts
    if crashed or not check.coverage:
        return Outcome(findings, facts=facts)
    used = [
        (folder / state.RESERVATIONS / str(_attempt(attempt).reservation)).read(state.RESERVATION_FILE, Reservation)
        for attempt in finished.values()
    ]
    trained = {
        step: of_step for step, of_step in seen.items() if step != "dye"
    }  # A trainer may refuse the dye before it starts.
    findings += workers.devices(
        config, trained, config.distinct_gpus and all(reservation.gpus_each > 1 for reservation in used)
    )
    apart, gpus = all(map(workers.are_apart, trained.values())), set().union(*map(workers.uuids, trained.values()))
    limits = NOT_SHOWN.of(facts) or []
    if not apart:
        limits.append("Distinct training and rollout GPUs were not shown.")
    if config.offload and bool(label):
        limits.append("Offload was not exercised.")
    if config.is_reference and not config.model:
        limits.append("The campaign trained the tiny fixture, not real weights.")
    arms = [Arm(records, arm, (), config.updates) for arm in (CONTINUOUS, CONTROL)]
    data = folder.read(state.INPUTS_FILE, Inputs).data
    facts |= GPUS(len(gpus)) | NOT_SHOWN(limits) | REAL_WEIGHTS(bool(config.model))
    facts |= MEASURES(measures.taken(config, data, arms, nodes[:2], seen, used[0].side_by_side))
    where = f"on {count(len(gpus), 'GPU')}{', training and rollout apart' if apart else ''}: " if not label else ""
    return Outcome(findings, f"{label}{where}{check.coverage}", facts)
