"""Runs every arm side by side, measures the differences, and after a divergence runs what narrows down its cause."""

import contextlib
import shlex
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from qualification.core import reference
from qualification.core.chains import Chain, arm_name
from qualification.core.command import NotWarm
from qualification.core.folder import Recorder
from qualification.core.session import Session
from qualification.core.subject import Subject
from qualification.io import placeholders
from qualification.io.messages import InputError
from qualification.resume import arms, dyed_runs, folders, kill_runs, records
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.compare import between_phases, compare, with_control
from qualification.resume.config import Config
from qualification.resume.contract import contract_for
from qualification.resume.phases import Crowded, PhaseRunner
from qualification.resume.records import (
    CONTINUOUS,
    CONTROL,
    DYE,
    OBSERVED,
    OBSERVED_UNBROKEN,
    PROBE,
    UNSAVED,
    Arm,
    Start,
    phase_name,
)
from qualification.runs.run import FIRST_HASHES, Run

MAX_DIAGNOSED_ARMS = 3


def describe(config: Config, subject: Subject) -> list[str]:
    contract = contract_for(config, Path("<work>"))
    runs = [arms.continuous(contract), arms.control(contract)]
    runs += [run for chain in config.chains for run in arms.split(contract, chain)]
    if "save" in config.scenarios:
        runs.append(arms.unsaved(contract))
    lines = []
    for run in runs:
        arm = arms.arm_of(run)
        line = shlex.join(placeholders.fill_all(run.argv, {"python": subject.python, "out": f"<work>/arm-{arm}"}))
        lines.append(f"{arm}: {line}")
        if run.parent:
            lines.append(f"{arm}, dyed: {line}")
    if "kill" in config.scenarios:
        lines.append(f"kill: resume from up to {config.kill_points} points of the save of update {config.updates - 1}")
    return lines


def collect(config: Config, session: Session, out: Recorder) -> None:
    if config.reference:
        reference.stage(session.shared)
    can_be_warm = bool(session.warm and contract_for(config, session.shared).preload)
    start = Start(warm=can_be_warm, one_at_a_time=not config.parallel)
    while True:
        try:
            return _attempt(PhaseRunner(config, session, out, start))
        except NotWarm as reason:
            start = Start(False, str(reason), start.one_at_a_time)
        except Crowded:
            start = Start(start.warm, start.why_cold, True)
        for folder in (out.path, session.work):
            shutil.rmtree(folder, ignore_errors=True)


def _attempt(runner: PhaseRunner) -> None:
    config, contract = runner.config, runner.contract
    # The longest chains of phases go first, and the two interpreters both start at once.
    with ThreadPoolExecutor(runner.session.launcher.jobs + 1) as pool:
        tasks: list[Future[object]] = [pool.submit(_run_split, runner, config.chains[0])]
        tasks += [pool.submit(runner.run, run) for run in (arms.continuous(contract), arms.control(contract))]
        tasks += [pool.submit(_run_split, runner, chain) for chain in config.chains[1:]]
        if "kill" in config.scenarios:
            tasks.append(pool.submit(kill_runs.run, runner))
        if "save" in config.scenarios:
            tasks.append(pool.submit(runner.run, arms.unsaved(contract)))
    for task in tasks:
        task.result()
    examine(runner)


def _run_split(runner: PhaseRunner, chain: Chain, with_dye: bool = True) -> None:
    for run in arms.split(runner.contract, chain):
        if run.parent and with_dye:
            folders.remember(runner.folder_of(run), run.start)
        if not runner.run(run):
            return
        if run.parent and with_dye:
            dyed_runs.run(runner, run)


def _recorded(runner: PhaseRunner, name: str, chain: Chain = ()) -> Arm:
    return Arm(runner.out.folder, name, chain, runner.config.updates)


def examine(runner: PhaseRunner, diagnose: bool = True) -> None:
    """Once the arms have run, while their checkpoints are still there."""
    config = runner.config
    truth, control, policy = _recorded(runner, CONTINUOUS), _recorded(runner, CONTROL), ArmPolicy(config)
    splits = [arm for chain in config.chains if (arm := _recorded(runner, arm_name(chain), chain)).usable]
    if not (truth.usable and control.usable):
        return
    for arm in (control, *splits, _recorded(runner, UNSAVED)):
        runner.session.launcher.check()
        if arm.usable:
            _measure(runner, truth, arm)
    with contextlib.suppress(InputError):  # The judge reports a trace that cannot be read.
        runner.session.launcher.check()
        if not diagnose or with_control(policy, truth, control).decisive:
            return
        runner.session.launcher.check()
        diverged = [arm for arm in splits if compare(policy, truth, arm).decisive]
        for arm in diverged[:MAX_DIAGNOSED_ARMS]:
            _diagnose(runner, policy, truth, arm)
        if len(config.chains) == 1 and diverged and (neighbour := _neighbour(config)):
            _run_split(runner, neighbour, with_dye=False)
            if (arm := _recorded(runner, arm_name(neighbour), neighbour)).usable:
                _measure(runner, truth, arm)


def _neighbour(config: Config) -> tuple[int, ...]:
    """Another way to split, to learn whether the fault belongs to this one."""
    (chain,) = config.chains
    if len(chain) > 1:
        return chain[-1:]
    return next(((split,) for split in (chain[0] - 1, chain[0] + 1) if 0 < split < config.updates), ())


def _measure(runner: PhaseRunner, truth: Arm, arm: Arm) -> None:
    found = {}
    for step in sorted(truth.snapshots.keys() & arm.snapshots.keys()):
        ours, theirs = truth.snapshots[step].values, arm.snapshots[step].values
        keys = [key for key in ours if key in theirs and ours[key].digest != theirs[key].digest]
        if keys and (runner.contract.keeps_steps or step == runner.config.updates):
            with contextlib.suppress(InputError):  # The trainer has deleted an old checkpoint.
                sides = (runner.read(runner.folder(side.name), step) for side in (truth, arm))
                found[str(step)] = dyed_runs.gaps_between(next(sides), next(sides), keys)
    (runner.out / arm.name).record(records.GAPS_FILE, found, indent=None)


def _diagnose(runner: PhaseRunner, policy: ArmPolicy, truth: Arm, arm: Arm) -> None:
    comparison = compare(policy, truth, arm)
    differs = comparison.first[0].update
    resumed = next(run for run in arms.split(runner.contract, arm.chain) if differs <= run.stop)
    if not resumed.parent:
        return
    # Dyeing one group alone shows whether that group is read at all.
    saved = set(policy.groups(arm.snapshots[resumed.start].values).values())
    for group in dyed_runs.DYED_GROUPS:
        if group in saved:
            dyed_runs.run(runner, resumed, f"{DYE}-{group}", [group])
    if policy.tolerances:  # What follows compares digests, which know no tolerance.
        return
    if "torch" in runner.session.interpreter.installed():
        _observe(runner, resumed)
    agrees = max((step for step in comparison.compared if resumed.start < step < differs), default=resumed.start)
    _bisect(runner, policy, arm.chain, resumed, agrees, differs)


def _observe(runner: PhaseRunner, resumed: Run) -> None:
    """Runs an unbroken and the resumed phase again under the observer, which sees what was never saved."""
    contract, arm, folder = runner.contract, arms.arm_of(resumed), runner.folder_of(resumed)
    name = phase_name(resumed.start, resumed.stop, OBSERVED_UNBROKEN)
    with contextlib.suppress(NotWarm, Crowded):
        if runner.observe(contract.run(f"{arm}/{name}", resumed.stop, FIRST_HASHES), runner.folder(f"{arm}.{name}")):
            with folders.rewound(folder, resumed.start, phase_name(resumed.start, resumed.stop, OBSERVED)):
                runner.observe(arms.variant(contract, resumed, OBSERVED), folder)


def _bisect(runner: PhaseRunner, policy: ArmPolicy, chain: Chain, resumed: Run, agrees: int, differs: int) -> None:
    """Stops both arms between two updates, until the evidence has the first update that differs."""
    contract = runner.contract
    while differs - agrees > 1:
        # The update after the split is the likeliest, so it is tried before any halving.
        step = agrees + 1 if agrees == resumed.start else (agrees + differs) // 2
        unbroken = arms.variant(contract, arms.continuous(contract), PROBE, step)
        if not runner.out.folder.has(unbroken.name):
            runner.run(unbroken, runner.folder(f"{CONTINUOUS}-to-{step}"))
        with folders.rewound(runner.folder_of(resumed), resumed.start, phase_name(resumed.start, step, PROBE)):
            runner.run(arms.variant(contract, resumed, PROBE, step))
        expected = _recorded(runner, CONTINUOUS).savers.get(step)
        actual = _recorded(runner, arm_name(chain), chain).savers.get(step)
        if not (expected and actual):
            return
        if any(difference.group != "logs" for difference in between_phases(policy, step, expected, actual, {})):
            differs = step
        else:
            agrees = step
