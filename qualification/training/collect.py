"""Runs the command unbroken, then its control, and then the resumes and twins that were written or can be derived."""

import shlex
from functools import partial
from pathlib import Path

from qualification.checks import layout, repeatable, splits
from qualification.checks.layout import CONTINUOUS, CONTROL, DERIVED, NUDGED, TWIN_BASE, Derivation, Setup
from qualification.core import reference
from qualification.core.command import Exit
from qualification.core.folder import Recorder
from qualification.core.session import EXIT_FILE, Session
from qualification.core.subject import Subject, find_python
from qualification.history.journals import Journals
from qualification.history.records import Observed
from qualification.io import placeholders
from qualification.runs import understudies
from qualification.training import deriving, leftovers, phases, workspace
from qualification.training.arms import FIRST_HASHES, Arms, Task
from qualification.training.config import Config, with_another_seed
from qualification.training.endings import ending
from qualification.training.evidence import evidence_of
from qualification.training.workspace import Workspace

# With fewer further runs than this, importing once for all of them saves nothing.
LEAST_FOR_WARM = 2
# Arms run side by side only if each is one process, on the CPU, with a model smaller than this.
SMALL_MODEL_BYTES = 200 << 20


def describe(config: Config, subject: Subject) -> list[str]:
    if not (config.command or config.reference):
        return ["nothing, since it has no command yet"]
    values = {"python": subject.python, "out": "<work>/out"}
    command, resume = (shlex.join(placeholders.fill_all(own, values)) for own in config.commands(Path("<work>")))
    lines = [f"{name}, for {config.updates} updates: {command}" for name in (CONTINUOUS, CONTROL)]
    for name, twin in config.twins.items():
        own = values | {"python": twin.python or subject.python}
        lines.append(
            f"{name}: {shlex.join(placeholders.fill_all(twin.command or config.commands(Path('<work>'))[0], own))}"
        )
    lines += [f"after some of its saves: {resume}"] if config.resumes else []
    return lines + (["the twins and resumes that its framework allows, if it has one"] if config.derive else [])


def check_inputs(config: Config, base: Path) -> None:
    for twin in (twin for twin in config.same if twin.python):
        find_python(twin.python, base)


def _went_well(arms: Arms) -> bool:
    return not ending(arms.out.folder, CONTINUOUS)[1]


def _first_run(arms: Arms, first: Workspace) -> tuple[Observed, Journals]:
    phase = arms.phase(hash_seed=FIRST_HASHES, learn=True)
    truth, journals = phases.run(arms.config, phase, first, arms.out, CONTINUOUS)
    arms.first, went_well = first, _went_well(arms)
    arms.hidden = leftovers.find(first, journals, truth, arms.command)
    if arms.hidden:
        arms.session.say("an earlier run's checkpoints are there; starting again with them hidden")
        truth = arms.unbroken(CONTINUOUS, hash_seed=FIRST_HASHES)
        if went_well and not _went_well(arms):  # They were its inputs after all.
            arms.hidden = []
            truth = arms.unbroken(CONTINUOUS, hash_seed=FIRST_HASHES)
    return truth, journals


def _repeats(arms: Arms, truth: Observed) -> bool:
    """The first run was cold, so a warm control that equals it shows that a warm start changes nothing."""
    arms.unbroken(CONTROL, timeout=arms.patience if arms.understudies else None)
    differs = not repeatable.repeats(evidence_of(arms.config, arms.out.folder))
    if differs and arms.understudies:
        arms.session.say("a warm start did not repeat the first run; starting each run cold")
        arms.understudies = None
        return _repeats(arms, truth)
    return not differs


def _comparisons(arms: Arms, setup: Setup) -> list[Task]:
    config, derived = arms.config, setup.derived
    tasks: list[Task] = [partial(arms.split, chain, config.updates) for chain in setup.chains]
    if derived.unbroken:
        tasks += [partial(arms.unbroken, DERIVED + layout.UNBROKEN, derived.unbroken, updates=derived.updates)]
    for name in (TWIN_BASE, NUDGED):
        twin = partial(arms.unbroken, twin=True, nudge=name == NUDGED)
        tasks += [partial(twin, name)] if config.same else []
        tasks += [partial(twin, DERIVED + name, derived.twin_base, updates=derived.updates)] if derived.twins else []
    tasks += [partial(arms.twin, name, twin) for name, twin in config.twins.items()]
    tasks += [partial(arms.unbroken, DERIVED + t.name, t.vary, twin=True, updates=t.updates) for t in derived.twins]
    reseeded = with_another_seed(arms.command)
    return tasks + ([partial(arms.unbroken, layout.OTHER_SEED, argv=reseeded)] if setup.other_seed else [])


def _derived_resumes(arms: Arms, derived: Derivation) -> list[Task]:
    unbroken, problem = ending(arms.out.folder, DERIVED + layout.UNBROKEN)
    if problem or not (loop := unbroken.ranks[0].loop):
        return []
    return [
        partial(arms.split, own, derived.updates, derived.unbroken, loop.replays) for own in splits.derived(unbroken)
    ]


def collect(config: Config, session: Session, out: Recorder) -> None:
    if not (config.command or config.reference):
        return out.record(layout.SETUP_FILE, None)
    if config.reference:
        reference.stage(session.shared)
    arms = Arms(config, session, out, config.isolation == "auto" and workspace.can_layer(session))
    arms.alone = not config.reference  # Nothing is known yet of what another command needs.
    with arms.workspace() as first:
        truth, journals = _first_run(arms, first)
        went_well = _went_well(arms)
        chains = splits.choose(truth, config.chains) if config.resumes and went_well else []
        reseeds = bool(config.derive and went_well and with_another_seed(arms.command))
        derived = deriving.plan(config, truth) if went_well else Derivation()
        out.record(
            layout.SETUP_FILE, setup := Setup(arms.layered, list(map(str, arms.hidden)), chains, reseeds, derived)
        )
        arms.tell()
        if not went_well:
            return
        arms.alone &= not _is_small(truth)
        arms.program = next((own.program for own in journals.trainers), "")
        seconds = (out.folder / CONTINUOUS).read(EXIT_FILE, Exit).seconds
        arms.patience = 60 + 4 * seconds * max(derived.updates / truth.done, 1)
        padded = next((n for n, update in enumerate(truth.ranks[0].updates, 1) if update.padded), 0)
        probes: list[Task] = [partial(arms.unbroken, layout.PADDING, twin=True, padding=True, updates=padded)]
        probes, tasks = probes if padded else [], _comparisons(arms, setup)
        with understudies.learnt(session, journals) as warm:
            arms.understudies = warm if len(probes) + len(tasks) + len(chains) >= LEAST_FOR_WARM else None
            if arms.understudies and (chains or derived.unbroken):  # It imports while the other does.
                arms.understudies.for_hash_seed(FIRST_HASHES)
            arms.run_all([*tasks, *probes] if _repeats(arms, truth) else probes)
            arms.run_all(_derived_resumes(arms, derived))


def _is_small(run: Observed) -> bool:
    rank, *others = run.ranks
    simple = not others and rank.rank is None and rank.device == "cpu"
    return simple and sum(parameter.bytes for parameter in rank.parameters) < SMALL_MODEL_BYTES
