"""Runs that are ended after a save and resumed, and how they compare with the unbroken run."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from qualification.checks import continuation, grids, kept_state, noise, repeatable, splits, stack_resumes
from qualification.checks.check import STAGE, Evidence, Result
from qualification.checks.layout import CONTINUOUS, phase_name
from qualification.checks.noise import Noise
from qualification.core import lost_state
from qualification.core import rules as common
from qualification.core.catalogue import Rule
from qualification.core.chains import Chain, arm_name
from qualification.core.findings import FAIL, WARN, Finding
from qualification.history import chain
from qualification.history.chain import NEW_WEIGHTS, Compared
from qualification.history.records import Observed
from qualification.io import placeholders
from qualification.io.messages import count, some
from qualification.probes.observer.settings import NEXT_STEP, SEEKS_RESUME, Variation
from qualification.runs.run import FIRST_HASHES, Run

RESUME_DIVERGED = Rule(
    "training.resume-diverged",
    (FAIL, WARN),
    "A resumed run does not continue as the unbroken one did. `where` starts with the first link that differs. A derived "
    "resume only warns of a link that its framework is not meant to save.",
    "Save that state with the checkpoint, and restore it last.",
    why="Every long run is resumed, and each resume then trains another model than the one that was planned and tested.",
)
RESUME_ROUNDED = Rule(
    "training.resume-rounded",
    (WARN,),
    "On more than two ranks, a resumed run's gradient differs by rounding alone, with all of its state equal.",
    "A new process may sum over the ranks in another order. Check the resume on two ranks to compare it bit for bit.",
    why="It does no harm by itself, but a resumed run cannot be repeated exactly, and a small real fault could hide in it.",
)
OLDER_CHECKPOINT = Rule(
    "training.older-checkpoint",
    (WARN,),
    "The resume continued exactly, but from an earlier update than the last one that was saved.",
    "Check how the latest checkpoint is chosen. As text, 9 sorts after 10.",
    why="Each resume throws away the updates since that checkpoint, and a run that is often interrupted may never advance.",
)
RULES = (RESUME_DIVERGED, RESUME_ROUNDED, OLDER_CHECKPOINT)

FLOAT32_ROUNDING, GROWN_ROUNDING, UNRELATED_WEIGHTS = 1e-5, 0.05, 0.5
_ADVICE = {
    "weights": "Save every parameter in full precision, and load them after anything that initialises the model.",
    "buffers": "Save the model's whole state_dict, which has its buffers too.",
    "optimizer": "Save the optimizer's state_dict, and load it into the optimizer that takes the steps.",
    "schedule": "Save the scheduler's state, and load it once, after the scheduler is made.",
    "batch": "Save all that decides the data's order: the position, the epoch and the sampler's generator.",
    "rng": "Save each rank's generators, and restore them after anything else that draws from them.",
    "gradient": "Look for state outside the model and the optimizer, such as a running baseline or a loss scale.",
    NEW_WEIGHTS: "Look for state that the optimizer keeps outside its `state` and `param_groups`.",
}


class Resume(NamedTuple):
    compared: list[Compared]
    finding: Finding | None
    has_kept_state: bool = False
    """State beside the model was compared too."""


@dataclasses.dataclass(frozen=True)
class Course:
    """A command, and how it is ended and resumed."""

    command: tuple[str, ...]
    added: tuple[str, ...]
    """The arguments that make it resume. `{step}` in them is the update that it was ended after."""
    updates: int
    chains: Sequence[Chain]
    prefix: str = ""
    """Before the names of its runs."""
    unbroken: str = CONTINUOUS
    resume: tuple[str, ...] = ()
    """The command that resumes, if that is another."""
    vary: Variation | None = None
    """With this, the framework saves and loads."""
    replays: bool = False
    is_guessed: bool = False
    """Its arguments may do nothing, or make the program wait for ever."""


def _noise(evidence: Evidence) -> Noise:
    return dataclasses.replace(evidence.noise, is_timed=bool(evidence.stated_lag))


def runs(evidence: Evidence, course: Course, stops: Chain) -> Iterator[Run]:
    """One up to each stop, and one from the last stop to the end."""
    is_exact = repeatable.repeats(evidence) and _noise(evidence).is_none
    parent, experiments = None, () if is_exact else (NEXT_STEP,)
    for start, stop in zip((0, *stops), (*stops, course.updates), strict=True):
        name, varied = phase_name(stops, start, course.prefix), None
        if course.vary:
            varied = dataclasses.replace(course.vary, resume_after=start, save_after=stop if stop in stops else 0)
        if parent is None:
            run = Run(name, course.command, stop, experiments=experiments, vary=varied, hash_seed=FIRST_HASHES)
        else:
            resume = (*(course.resume or course.command), *placeholders.fill_all(course.added, {"step": start}))
            run = Run(name, resume, stop - start, parent, experiments, varied)
            if not course.replays:  # State that was not saved must show, so the new process has other seeds.
                run = dataclasses.replace(run, seed=f"after {start}")
        if course.is_guessed:
            run = dataclasses.replace(
                run, experiments=(*experiments, SEEKS_RESUME) if start else experiments, may_hang=True
            )
        yield run
        parent = run


def _is_rounding(parting: Compared) -> bool:
    return parting.link == "gradient" and parting.rank.world > 2 and parting.gap_of("gradient") < FLOAT32_ROUNDING


def _beyond_rounding(compared: Sequence[Compared]) -> Compared | None:
    """Once rounding has parted the weights, only the links that do not depend on them are still exact."""
    for step in compared:
        far = step.gap_of("gradient") > GROWN_ROUNDING
        links = [link for link in step.differs if link == "schedule" or (far and link in ("batch", "rng", "gradient"))]
        if links:
            return dataclasses.replace(step, differs={link: step.differs[link] for link in links}, seen=frozenset())
    return None


def _starts_anew(unbroken: Observed, run: Observed, position: int | None, distance: float) -> bool:
    """Whether the resumed run's first update is a first update of all, so that it cannot have read a checkpoint.

    `distance` is that of its weights from the ones that it should have.
    """
    if position == 0:
        return True
    firsts = [step for step in chain.compare(unbroken.ranks, run.ranks) if step.update == 1]
    differing = {link for step in firsts for link in step.differs}
    if not firsts or differing & {"optimizer", "schedule"}:
        return False
    if "weights" not in differing:  # The first steps of a warm-up leave the weights as they were.
        return "batch" not in differing
    # Weights that the program leaves unseeded are drawn anew. Those that were loaded, even rounded, are near the saved ones.
    return position is None and distance > UNRELATED_WEIGHTS


def _diverged(parting: Compared, context: str, restarted: bool, repeat: str) -> Finding:
    link = "optimizer" if parting.link == NEW_WEIGHTS else parting.link
    part = parting.differs[parting.link][0].partition(" ")[0]
    if restarted and link != "weights":
        link, part = "weights", ""
    when = f"{context}, update {parting.update}{parting.rank.label} is the first to differ."
    cause = "the resumed run starts from the initial weights, as a new run does" if restarted else parting.cause
    return RESUME_DIVERGED(
        f"{link}: {part}" if part else link,
        f"{when} Cause, as measured: {cause}.",
        actual=parting.sizes,
        hint="See that the resume command finds the checkpoint." if restarted else _ADVICE[parting.link],
        repeat=(repeat,),
        **lost_state.importance(link),
    )


def _context(unbroken: Observed, stops: Chain, start: int) -> str:
    context = f"resumed after update {start}, {splits.kind_of(unbroken, start)}"
    if splits.is_inside_rollout(unbroken, start):
        context += " and between two updates that share a rollout"
    if start != stops[0]:
        context += f" (a second resume; the one after update {stops[0]} was exact)"
    return context


def _other_length(context: str, run: Observed, due: int, unbroken: Observed) -> Finding:
    message = f"{context}, it did {count(run.done, 'update')} on {count(len(run.ranks), 'rank')}"
    message += f", where the unbroken run did {due} more on {len(unbroken.ranks)}"
    hint = "Restore the count of updates and the position in the data."
    return RESUME_DIVERGED("batch" if run.done < due else "schedule", message, hint=hint)


def _aligned(
    found: Noise, unbroken: Observed, saver: Observed, run: Observed, start: int
) -> tuple[int | None, list[Compared]]:
    """After how many updates the resumed run really took over, and its updates beside those that they should equal."""
    if not run.ranks:
        return start, []
    if found.is_none:
        position = chain.position(unbroken.ranks, run.ranks, start)
        return position, list(chain.compare(unbroken.ranks, run.ranks, position or start))
    saver_start, position = start - saver.done, continuation.position(saver, run)
    if position is not None:
        position += saver_start
    return position, list(continuation.compare(found, unbroken, saver, run, saver_start, position or start))


def _distance(found: Noise, parting: Compared, saver: Observed, run: Observed) -> float:
    if found.is_none:
        return parting.gap_of("after")
    return max(step.gap_of("after") for step in chain.compare(saver.ranks, run.ranks, saver.done - 1))


def _unfit_saver(found: Noise, unbroken: Observed, saver: Observed, stops: Chain, start: int) -> Finding | None:
    if not found.is_none:
        if obstacle := continuation.obstacle(saver):
            message = f"the run that was ended after update {start} shows no resume, since {obstacle}"
            return common.EXAMINED_NOTHING.of(STAGE)(arm_name(stops), message, hint="Choose other `splits`.")
    elif start == stops[0] and (parting := noise.of_runs(unbroken, saver).parting):
        return repeatable.not_repeatable(parting, f"before any resume, {arm_name(stops)}")
    return None


def _lost_beside(context: str, update: int, keys: Sequence[str], repeat: str) -> Finding:
    return RESUME_DIVERGED(
        f"weights: {keys[0]}",
        f"{context}, every update is exact. But the checkpoint after update {update} holds other values in "
        f"{some(keys, 3)}, which the program keeps beside the model.",
        hint="Load that state too when you resume. It was in the checkpoint.",
        repeat=(repeat,),
        matters="Much, if that is the average which you evaluate or ship. The training itself goes on as it should.",
    )


def _misplaced(message: str, repeat: str) -> Finding:
    hint = "Save the place in the data of the first prompt that has no finished reply, or save those prompts too."
    return RESUME_DIVERGED("batch: prompts", message, hint=hint, repeat=(repeat,), **lost_state.importance("batch"))


def compare(evidence: Evidence, course: Course, stops: Chain) -> Resume:
    unbroken, updates, prefix = evidence.ending(course.unbroken).history, course.updates, course.prefix
    saving, found = evidence.ending(phase_name(stops, 0, prefix)), _noise(evidence)
    if saving.problem:
        return Resume([], saving.problem)
    compared: list[Compared] = []
    saver, rounded, has_kept_state = saving.history, None, False
    for start, stop in zip(stops, (*stops[1:], updates), strict=True):
        resumed = evidence.ending(phase_name(stops, start, prefix), may_idle=True)
        if problem := _unfit_saver(found, unbroken, saver, stops, start) or resumed.problem:
            return Resume(compared, problem)
        run, context = resumed.history, _context(unbroken, stops, start)
        position, steps = _aligned(found, unbroken, saver, run, start)
        compared += steps
        parting = chain.parting(steps)
        if parting and not rounded and _is_rounding(parting):
            message = f"{context}, update {parting.update}{parting.rank.label} is the first to differ."
            rounded = RESUME_ROUNDED(
                "gradient", f"{message} Only its gradient does, by rounding.", actual=parting.sizes
            )
        if rounded:
            parting = _beyond_rounding(steps)
        if parting:
            restarted = _starts_anew(unbroken, run, position, _distance(found, parting, saver, run))
            finding = _diverged(parting, context, restarted, resumed.command_line)
            if parting.link == "batch" and not restarted:
                finding = stack_resumes.with_prompts(finding, unbroken, run, start, parting.update)
            if parting.link == "batch" and parting.update == start + 1 and splits.is_inside_rollout(unbroken, start):
                finding = replace(finding, hint="Save the rollout too, or save only after its last update.")
            return Resume(compared, finding)
        if position and position != start:
            message = f"ended after its save of update {start}, the trainer resumed from update {position}"
            return Resume(compared, OLDER_CHECKPOINT(arm_name(stops), message, repeat=(resumed.command_line,)))
        if not found.is_none and (misplaced := stack_resumes.misplaced(unbroken, saving.history, run, start)):
            return Resume(compared, _misplaced(f"{context}, {misplaced}", resumed.command_line))
        due = min(stop, unbroken.done) - start
        if (run.done != due and (found.same_length or not run.done)) or len(run.ranks) != len(unbroken.ranks):
            return Resume(compared, _other_length(context, run, due, unbroken))
        if found.is_none and not (rounded or course.replays) and (beside := kept_state.lost(unbroken, run, start)):
            has_kept_state, (update, keys) = True, beside
            if keys:
                return Resume(compared, _lost_beside(context, update, keys, resumed.command_line), True)
        saver = run
    if not any(update.moves for rank in unbroken.ranks for update in rank.updates[stops[-1] :]):
        message = f"no update after {stops[-1]} moved a weight, so a lost state would not have shown"
        return Resume(compared, common.EXAMINED_NOTHING.of(STAGE)(arm_name(stops), message, hint="Raise `updates`."))
    return Resume(compared, rounded, has_kept_state)


def untried(unbroken: Observed, resumes: Mapping[Chain, Resume]) -> list[str]:
    kinds = {splits.kind_of(unbroken, stop) for stops in resumes for stop in stops}
    if any(len(stops) > 1 for stops in resumes):
        kinds.add(splits.TWICE)
    left = ", or ".join(kind for kind in splits.KINDS if kind not in kinds)
    return [f"No resume was tried {left}."] if left else []


def summary(evidence: Evidence, unbroken: Observed, resumes: Mapping[Chain, Resume]) -> Result:
    findings: dict[tuple[str, str], Finding] = {}
    drawn: list[grids.Grid] = []
    places, last = [], 0
    for stops, (compared, finding, _) in resumes.items():
        drawn += grids.draw(f"resumed after {' and '.join(map(str, stops))}", compared, stops)
        if compared:
            reached = max(step.update for step in compared)
            places.append(" then ".join(str(stop) for stop in stops if stop < reached or stop == stops[0]))
            last = max(last, reached)
        if finding:
            findings.setdefault((finding.rule, finding.where), finding)
    if not places:
        return Result("", list(findings.values()))
    covered, limits = f"resumed {some((f'after {place}' for place in places), 8)}", list[str]()
    if _noise(evidence).is_none:
        covered += f", and compared bit for bit up to update {last}"
    else:
        how, limits = continuation.coverage([step for resume in resumes.values() for step in resume.compared])
        covered += f", and {how}"
    if any(resume.has_kept_state for resume in resumes.values()):
        covered += ", with all else of the model's shapes that it saves"
    return Result(covered, list(findings.values()), limits, drawn)
