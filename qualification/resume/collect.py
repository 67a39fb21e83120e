"""Runs every arm side by side, measures the differences, and after a divergence runs what narrows down its cause."""

import contextlib
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from qualification.core import reference
from qualification.core.chains import arm_name
from qualification.core.command import NotWarm
from qualification.core.folder import Recorder
from qualification.core.session import Session
from qualification.core.subject import Subject
from qualification.io.messages import InputError
from qualification.resume import arms, kill_runs, records, saving
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.compare import between_phases, compare, with_control
from qualification.resume.config import Config
from qualification.resume.contract import contract_for
from qualification.resume.phases import FIRST_SEED, Crowded, PhaseRunner
from qualification.resume.records import (
    CONTINUOUS,
    CONTROL,
    DYE,
    OBSERVED,
    OBSERVED_UNBROKEN,
    UNSAVED,
    Arm,
    Phase,
    Start,
    phase_name,
)

MAX_DIAGNOSED_ARMS = 3


def describe(config: Config, subject: Subject) -> list[str]:
    contract = contract_for(config, Path("<work>"))
    lines = []
    for name, chain in [(CONTINUOUS, ()), (CONTROL, ()), *((arm_name(chain), chain) for chain in config.chains)]:
        for start, stop in zip((0, *chain), (*chain, config.updates), strict=True):
            line = shlex.join(contract.command(subject.python, Path(f"<work>/arm-{name}"), start, stop))
            lines += [f"{name}: {line}", *([f"{name}, dyed: {line}"] if start else [])]
    if "save" in config.scenarios:
        argv = contract.command(subject.python, Path(f"<work>/arm-{UNSAVED}"), 0, config.updates, config.updates)
        lines.append(f"{UNSAVED}: {shlex.join(argv)}")
    if "kill" in config.scenarios:
        lines.append(f"kill: resume from up to {config.kill_points} points of the save of update {config.updates - 1}")
    return lines


def collect(config: Config, session: Session, out: Recorder) -> None:
    contract = contract_for(config, session.shared)
    if config.reference:
        reference.stage(session.shared)
    start = Start(warm=bool(session.warm and contract.preload), one_at_a_time=not config.parallel)
    while True:
        out.record(records.START_FILE, start)
        try:
            return _attempt(PhaseRunner(config, contract, session, start), out)
        except NotWarm as reason:
            start = Start(False, str(reason), start.one_at_a_time)
        except Crowded:
            start = Start(start.warm, start.why_cold, True)
        for folder in (out.path, session.work):
            shutil.rmtree(folder, ignore_errors=True)


def _attempt(runner: PhaseRunner, out: Recorder) -> None:
    config = runner.config
    # The longest chains of phases go first, and the two interpreters both start at once.
    with ThreadPoolExecutor(runner.session.launcher.jobs + 1) as pool:
        runs = [pool.submit(arms.run_split, runner, config.chains[0], out)]
        runs += [pool.submit(arms.run_unbroken, runner, name, out) for name in (CONTINUOUS, CONTROL)]
        runs += [pool.submit(arms.run_split, runner, chain, out) for chain in config.chains[1:]]
        scenarios = {"kill": kill_runs.run, "save": saving.run}
        runs += [pool.submit(run, runner, out) for name, run in scenarios.items() if name in config.scenarios]
    for run in runs:
        run.result()
    examine(runner, out)


def examine(runner: PhaseRunner, out: Recorder, diagnose: bool = True) -> None:
    """Once the arms have run, while their checkpoints are still there."""
    config = runner.config

    def load(name: str, chain: tuple[int, ...] = ()) -> Arm:
        return Arm(out.folder, name, chain, config.updates)

    truth, control, policy = load(CONTINUOUS), load(CONTROL), ArmPolicy(config)
    splits = [arm for chain in config.chains if (arm := load(arm_name(chain), chain)).usable]
    if not (truth.usable and control.usable):
        return
    for arm in (control, *splits, load(UNSAVED)):
        runner.session.launcher.check()
        if arm.usable:
            _measure(runner, truth, arm, out)
    with contextlib.suppress(InputError):  # The judge reports a trace that cannot be read.
        runner.session.launcher.check()
        if not diagnose or with_control(policy, truth, control).decisive:
            return
        runner.session.launcher.check()
        diverged = [arm for arm in splits if compare(policy, truth, arm).decisive]
        for arm in diverged[:MAX_DIAGNOSED_ARMS]:
            _diagnose(runner, policy, truth, arm, out)
        if len(config.chains) == 1 and diverged and (neighbour := _neighbour(config)):
            arms.run_split(runner, neighbour, out, dyed=False)
            if (arm := load(arm_name(neighbour), neighbour)).usable:
                _measure(runner, truth, arm, out)


def _neighbour(config: Config) -> tuple[int, ...]:
    """Another way to split, to learn whether the fault belongs to this one."""
    (chain,) = config.chains
    if len(chain) > 1:
        return chain[-1:]
    return next(((split,) for split in (chain[0] - 1, chain[0] + 1) if 0 < split < config.updates), ())


def _measure(runner: PhaseRunner, truth: Arm, arm: Arm, out: Recorder) -> None:
    found = {}
    for step in sorted(truth.snapshots.keys() & arm.snapshots.keys()):
        ours, theirs = truth.snapshots[step].values, arm.snapshots[step].values
        keys = [key for key in ours if key in theirs and ours[key].digest != theirs[key].digest]
        if keys and (runner.contract.keeps_steps or step == runner.config.updates):
            with contextlib.suppress(InputError):  # The trainer has deleted an old checkpoint.
                sides = (runner.read(runner.folder(side.name), step) for side in (truth, arm))
                found[str(step)] = arms.gaps_between(next(sides), next(sides), keys)
    (out / arm.name).record(records.GAPS_FILE, found, indent=None)


def _observe(runner: PhaseRunner, arm: Arm, phase: Phase, out: Recorder) -> None:
    """Runs the unbroken and the resumed phase again under the observer, which sees what was never saved."""
    unbroken, resumed = (phase_name(phase.start, phase.stop, own) for own in (OBSERVED_UNBROKEN, OBSERVED))
    folder, seed = runner.folder(arm.name), arms.seed_of(arm.chain, phase.start)
    with contextlib.suppress(NotWarm, Crowded):
        if runner.run_observed(runner.folder(f"{arm.name}.{unbroken}"), 0, phase.stop, FIRST_SEED, out / unbroken):
            with arms.rewound(folder, phase.start, resumed):
                runner.run_observed(folder, phase.start, phase.stop, seed, out / resumed)


def _diagnose(runner: PhaseRunner, policy: ArmPolicy, truth: Arm, arm: Arm, out: Recorder) -> None:
    comparison = compare(policy, truth, arm)
    update = comparison.first[0].update
    phase = next(phase for phase in arm.phases if update <= phase.stop)
    if not phase.start:
        return
    # Dyeing one group alone shows whether that group is read at all.
    saved = set(policy.groups(arm.snapshots[phase.start].values).values())
    for group in (group for group in arms.DYED_GROUPS if group in saved):
        arms.run_dyed(runner, arm.chain, phase.start, phase.stop, out / arm.name, f"{DYE}-{group}", [group])

    if "torch" in runner.session.interpreter.installed() and not policy.tolerances:  # Digests know no tolerance.
        _observe(runner, arm, phase, out / arm.name)

    folder = runner.folder(arm.name)
    low = max((step for step in comparison.compared if phase.start < step < update), default=phase.start)
    while update - low > 1 and not policy.tolerances:
        # The update after the split is the likeliest, so it is tried before any halving.
        step = low + 1 if low == phase.start else (low + update) // 2
        if not (out.folder / CONTINUOUS).has(name := phase_name(0, step, records.PROBE)):
            runner.run(runner.folder(f"{CONTINUOUS}-to-{step}"), 0, step, FIRST_SEED, out / CONTINUOUS / name)
        with arms.rewound(folder, phase.start, name := phase_name(phase.start, step, records.PROBE)):
            runner.run(folder, phase.start, step, arms.seed_of(arm.chain, phase.start), out / arm.name / name)
        sides = [
            Arm(out.folder, side.name, side.chain, runner.config.updates).savers.get(step) for side in (truth, arm)
        ]
        if not sides[0] or not sides[1]:
            return
        differs = any(d.group != "logs" for d in between_phases(policy, step, sides[0], sides[1], {}))
        low, update = (low, step) if differs else (step, update)
