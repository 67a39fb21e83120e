"""Guesses, from the names of a program's options, what could make it save sooner and resume.

A guess only chooses what is tried. checks/found_resumes.py decides by what the runs then do.
"""

import re
from collections.abc import Iterator, Sequence

from qualification.checks.layout import Resuming, Saving, Search
from qualification.history.options import Option, Options
from qualification.history.records import Observed
from qualification.runs import saved

MOST_TRIED = 8
SOON = 2
"""The updates between two saves, where an option can say so."""
# A program with no option for it seldom saves less often than every hundredth update, unless it does so by epochs.
LONG_RUN = 110

_SAVES = {"save", "saving", "ckpt", "checkpoint", "checkpoints", "checkpointing", "snapshot", "snap", "dump"}
_EVALUATES = {"eval", "evaluate", "evaluation", "val", "valid", "validate", "validation", "test"}
_OFTEN = {"interval", "every", "freq", "frequency", "period"}
_STEPS = {"step", "steps", "iter", "iters", "iteration", "iterations", "update", "updates"}
_EPOCHS = {"epoch", "epochs"}
_PLACES = {"dir", "directory", "folder", "root"}
_RESUMES = {"resume", "resuming", "continue", "restore", "restart"}
_LOADS = {"load", "ckpt", "checkpoint", "snapshot", "init", "from"}
_LATEST = {"latest", "last", "auto"}
_OTHER_THINGS = {"no", "not", "skip", "disable", "only", "reset", "gradient", "grad", "activation", "wandb", "hub"}
_OTHER_THINGS |= {"upload", "push", "sync", "remote", "delete", "remove", "clean", "overwrite"}
_NOT_OF_SAVING = _RESUMES | _OTHER_THINGS | {"load", "keep", "max", "limit", "total", "start", "best", "from"}
_PATHS = [f"{{{name}}}" for name in (saved.FILE, saved.FOLDER, saved.OUTER_FOLDER, saved.OTHER_FILE)]

Words = tuple[str, ...]


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower()))


def _set(option: Option, value: object = True) -> Words:
    if option.kind in ("switch", "word") and value is True:
        return (option.flag,)
    if option.kind == "word" or re.match(r"-\w", option.flag):
        return option.flag, str(value)
    return (f"{option.flag}={value}",)


def _is_off(option: Option) -> bool:
    return option.kind in ("switch", "truth", "word") and not option.number


def _by_name(options: Sequence[Option], wanted: set[str], unwanted: set[str]) -> list[Option]:
    return [option for option in options if _words(option.flag) & wanted and not _words(option.flag) & unwanted]


def _intervals(options: Sequence[Option], subject: set[str]) -> list[Option]:
    counts = [option for option in _by_name(options, subject, _NOT_OF_SAVING) if option.kind not in ("switch", "truth")]
    return _by_name(counts, _OFTEN | _STEPS | _EPOCHS, set())


def _is_whole_epochs(interval: Option, epoch: int) -> bool:
    """A program whose own saves all fall on an epoch's end need not be able to resume anywhere else."""
    return 0 < epoch <= interval.number and not interval.number % epoch


def _every(intervals: Sequence[Option], steps: int, epoch: int = 0) -> Words:
    words: list[str] = []
    for option in intervals:
        value = epoch if _is_whole_epochs(option, epoch) else steps
        words += _set(option, 1 if _words(option.flag) & _EPOCHS else value)
    return tuple(words)


def _switches(options: Sequence[Option]) -> Words:
    """Those without which it may not save at all."""
    words: list[str] = []
    for option in _by_name(options, _SAVES, _NOT_OF_SAVING | _OFTEN | _STEPS | _EPOCHS):
        name = _words(option.flag)
        if _is_off(option) and option.kind != "word":
            words += _set(option)
        elif option.kind == "text" and not option.number and name & _PLACES:
            words += _set(option, "{out}")
        elif option.kind == "text" and not option.number and "save" in name:
            words += _set(option, "{out}/checkpoint.pt")
    return tuple(words)


def _updates_in_an_epoch(history: Observed) -> int:
    """Zero if that is not known."""
    rank = history.ranks[0]
    for epoch in rank.training_epochs[:1]:
        if rows := len(epoch.batches[0].indices) * rank.world * rank.updates[0].backwards:
            return -(-(epoch.size or 0) // rows)
    return 0


def _savings(found: Options, history: Observed, updates: int, affordable: int, may_resume: bool) -> Iterator[Saving]:
    switches, epoch = _switches(found.options), _updates_in_an_epoch(history)
    micro_batches = history.ranks[0].updates[0].backwards
    own, evaluations = (_intervals(found.options, subject) for subject in (_SAVES, _EVALUATES))
    if not (own or may_resume):
        return
    # Many a program saves when it evaluates.
    for intervals in filter(None, [own, evaluations and own + evaluations]):
        length = max(updates, epoch + SOON) if any(_is_whole_epochs(each, epoch) for each in intervals) else updates
        if length > max(updates, affordable):
            return
        yield Saving((*switches, *_every(intervals, SOON, epoch)), length, may_count_micro_batches=micro_batches > 1)
        if micro_batches > 1:
            yield Saving((*switches, *_every(intervals, SOON * micro_batches)), updates, counts_micro_batches=True)
    if switches and not own + evaluations:
        yield Saving(switches, updates)
    if history.stopped and (longer := min(max(LONG_RUN, 3 * epoch + 2), affordable)) > updates:
        yield Saving((*switches, *_every(own, 1, epoch)), longer)


def _values(option: Option) -> list[object]:
    """Those to try for an option that is named after resuming."""
    if option.kind in ("switch", "truth"):
        return [True] if _is_off(option) else []
    if option.kind == "number":
        return ["{step}"] if _words(option.flag) & _STEPS else [1]
    named = [choice for choice in option.choices if _words(choice) & (_RESUMES | _LATEST)]
    alone = [True] if option.kind == "word" else []
    return list(dict.fromkeys([*alone, *named, *_PATHS, "latest", "auto"]))


def _resumings(options: Sequence[Option]) -> Iterator[Resuming]:
    named = _by_name(options, _RESUMES, _OTHER_THINGS | _EPOCHS)
    loading = _by_name(options, _LOADS, _OTHER_THINGS | _OFTEN | _STEPS | _EPOCHS | {"save"})
    paths = [option for option in (*named, *loading) if option.kind == "text" and not option.choices]
    for option in (option for option in options if option.kind == "text" and option not in named):
        for choice in (choice for choice in option.choices if _words(choice) & _RESUMES):
            yield Resuming(_set(option, choice), is_named_so=True)
    for option in sorted(named, key=lambda option: option.kind == "text"):
        for value in _values(option):
            yield Resuming(_set(option, value), is_named_so=True)
        if _is_off(option):  # It may have to be told the place by another option.
            for other, path in ((other, path) for other in paths[:1] for path in _PATHS[:2]):
                yield Resuming((*_set(option), *_set(other, path)), is_named_so=True)
    for option in (option for option in loading if option not in named):
        values: Sequence[object] = _PATHS[:2] if option in paths else [True] * _is_off(option)
        yield from (Resuming(_set(option, value)) for value in values)


def search(found: Options, history: Observed, updates: int, affordable: int) -> Search:
    """`affordable` is the most updates that a run may be given."""
    resumings = list(dict.fromkeys(_resumings(found.options)))[: MOST_TRIED - 1]
    savings = _savings(found, history, updates, affordable, may_resume=bool(resumings) or found.loads)
    # The command may resume by itself. That is likelier than a resume through an option with another name.
    ordered = sorted([Resuming(()), *resumings], key=lambda resuming: not resuming.is_named_so)
    return Search(list(dict.fromkeys(savings)), ordered)
