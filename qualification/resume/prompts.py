"""The ledger of one arm's prompts: none is trained on twice, and none goes missing.

A prompt is known by its epoch and its id. Both arms can share these faults, so comparing them would never show one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from qualification.core.findings import Finding
from qualification.io.messages import count, some
from qualification.resume import rules
from qualification.resume.config import Config
from qualification.resume.records import Arm
from qualification.resume.rollouts import events
from qualification.resume.trace import Draw, Drop, Sample, Update

Prompt = tuple[int, int | str]


def _named(prompts: Iterable[Prompt]) -> str:
    return some(f"{name} of epoch {epoch}" for epoch, name in prompts)


def updates_by_prompt(arm: Arm, kind: type[Sample | Draw | Drop] = Sample) -> dict[Prompt, list[int]]:
    found: dict[Prompt, dict[int, None]] = defaultdict(dict)
    for event in events(arm, kind):
        assert isinstance(event, Sample | Draw | Drop)
        if event.epoch is not None and event.prompt_id is not None:
            found[event.epoch, event.prompt_id][event.update] = None
    return {prompt: list(updates) for prompt, updates in found.items()}


def check(config: Config, arm: Arm) -> Iterator[Finding]:
    trained, drawn, dropped = (updates_by_prompt(arm, kind) for kind in (Sample, Draw, Drop))
    if twice := [prompt for prompt, updates in trained.items() if len(updates) > 1]:
        message = f"{count(len(twice), 'prompt')} went into more than one update within an epoch, in the {arm.name} arm"
        yield rules.PROMPT_REPEATED(f"trace/sample/{trained[twice[0]][1]}", message, actual=_named(twice))
    elif again := [p for p, times in Counter((e.epoch, e.prompt_id) for e in events(arm, Draw)).items() if times > 1]:
        message = (
            f"{count(len(again), 'prompt')} left the dataset more than once within an epoch, in the {arm.name} arm"
        )
        yield rules.PROMPT_REPEATED("trace/draw", message, actual=_named(again))
    for update in events(arm, Update) if drawn else ():
        settled = {p for ledger in (trained, dropped) for p, updates in ledger.items() if updates[0] <= update.update}
        waiting = [prompt for prompt, updates in drawn.items() if updates[0] <= update.update and prompt not in settled]
        if len(waiting) > update.pending:
            yield rules.PROMPT_LOST(
                f"trace/update/{update.update}",
                f"by update {update.update} the {arm.name} arm has lost {count(len(waiting) - update.pending, 'prompt')}:"
                " drawn, but not trained on, dropped or pending",
                expected=f"{update.pending} pending",
                actual=f"{len(waiting)} outstanding: {_named(waiting)}",
                hint="Save unfinished and buffered prompts with the cursor, and write a `drop` event for any that are given up.",
            )
            break
    if config.epoch_size:
        yield from _epochs(config.epoch_size, arm, drawn or trained)


def _epochs(size: int, arm: Arm, reached: Iterable[Prompt]) -> Iterator[Finding]:
    epochs = [epoch for epoch, _ in reached]
    if len(set(epochs)) < 2:
        yield rules.NO_EPOCH("trace", "the plan sets `epoch_size`, but no epoch is seen to end")
    elif (short := next((e for e in range(min(epochs), max(epochs)) if epochs.count(e) < size), None)) is not None:
        message = f"the {arm.name} arm left epoch {short} before it had drawn every prompt"
        yield rules.PROMPT_LOST("trace", message, expected=f"{size} prompts", actual=str(epochs.count(short)))
