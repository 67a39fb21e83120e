"""No prompt is trained on twice, and none goes missing. A prompt is known by its epoch and its id, as a trace gives them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from qualification.checks.rollouts.terms import Stated
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, Finding
from qualification.history.ledger import Ledger
from qualification.history.trace import Draw, Drop, Sample, Update
from qualification.io.messages import count, some

PROMPT_REPEATED = Rule(
    "resume.prompt-repeated",
    (FAIL,),
    "A prompt was drawn or trained on twice within an epoch.",
    "Look for a cursor that goes back, ranks that share a shard, or a buffer that keeps what it gave.",
    why="Those prompts count double, and the run sees less of the dataset than its number of steps suggests.",
)
PROMPT_LOST = Rule(
    "resume.prompt-lost",
    (FAIL,),
    "Prompts were neither trained on, dropped nor pending.",
    "Look for a cursor that skips, or a buffer that is not saved.",
    why="Part of the dataset is never trained on. If unfinished replies are what is lost, that part is the longest "
    "and hardest prompts.",
)
NO_EPOCH = Rule(
    "resume.no-epoch",
    (INCOMPLETE,),
    "The plan sets `epoch_size`, and no epoch is seen to end.",
    "Give samples their `epoch` and `prompt_id`, and use a dataset that the run gets through.",
    why="A cursor that skips prompts shows only when an epoch ends, so this run could not have found one.",
)
RULES = (PROMPT_REPEATED, PROMPT_LOST, NO_EPOCH)

Prompt = tuple[int, int | str]


def _named(prompts: Iterable[Prompt]) -> str:
    return some(f"{name} of epoch {epoch}" for epoch, name in prompts)


def updates_by_prompt(ledger: Ledger, kind: type[Sample | Draw | Drop] = Sample) -> dict[Prompt, list[int]]:
    found: dict[Prompt, dict[int, None]] = defaultdict(dict)
    for event in ledger.claimed(kind):
        assert isinstance(event, Sample | Draw | Drop)
        if event.epoch is not None and event.prompt_id is not None:
            found[event.epoch, event.prompt_id][event.update] = None
    return {prompt: list(updates) for prompt, updates in found.items()}


def against_plan(ledger: Ledger, stated: Stated) -> Iterator[Finding]:
    arm = stated.arm
    trained, drawn, dropped = (updates_by_prompt(ledger, kind) for kind in (Sample, Draw, Drop))
    if twice := [prompt for prompt, updates in trained.items() if len(updates) > 1]:
        message = f"{count(len(twice), 'prompt')} went into more than one update within an epoch, in the {arm} arm"
        yield PROMPT_REPEATED(f"trace/sample/{trained[twice[0]][1]}", message, actual=_named(twice))
    elif again := [
        p for p, times in Counter((e.epoch, e.prompt_id) for e in ledger.claimed(Draw)).items() if times > 1
    ]:
        message = f"{count(len(again), 'prompt')} left the dataset more than once within an epoch, in the {arm} arm"
        yield PROMPT_REPEATED("trace/draw", message, actual=_named(again))
    for update in ledger.claimed(Update) if drawn else ():
        settled = {p for fate in (trained, dropped) for p, updates in fate.items() if updates[0] <= update.update}
        waiting = [prompt for prompt, updates in drawn.items() if updates[0] <= update.update and prompt not in settled]
        if len(waiting) > update.pending:
            yield PROMPT_LOST(
                f"trace/update/{update.update}",
                f"by update {update.update} the {arm} arm has lost {count(len(waiting) - update.pending, 'prompt')}:"
                " drawn, but not trained on, dropped or pending",
                expected=f"{update.pending} pending",
                actual=f"{len(waiting)} outstanding: {_named(waiting)}",
                hint="Save unfinished and buffered prompts with the cursor, and write a `drop` event for any that are given up.",
            )
            break
    if stated.epoch_size:
        yield from _epochs(stated.epoch_size, arm, drawn or trained)


def _epochs(size: int, arm: str, reached: Iterable[Prompt]) -> Iterator[Finding]:
    epochs = [epoch for epoch, _ in reached]
    if len(set(epochs)) < 2:
        yield NO_EPOCH("trace", "the plan sets `epoch_size`, but no epoch is seen to end")
    elif (short := next((e for e in range(min(epochs), max(epochs)) if epochs.count(e) < size), None)) is not None:
        message = f"the {arm} arm left epoch {short} before it had drawn every prompt"
        yield PROMPT_LOST("trace", message, expected=f"{size} prompts", actual=str(epochs.count(short)))
