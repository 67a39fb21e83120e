"""slime reads its prompts without a DataLoader. This tells of them as the recorder of loaders would."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..recorders.batch_events import Batch, Epoch, Loader

if TYPE_CHECKING:
    from ..observer import Observer

_ROW = "_qualify_row"
# Above those of any DataLoader's passes in the same process.
_FIRST_PASS = 1_000_000


class Prompts:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._announced: set[int] = set()

    def keep_first(self, source: Any, count: int) -> None:
        """Zero keeps all. Each gets its number, which slime's copies of it inherit."""
        if (dataset := source.dataset) is None:
            return
        if 0 < count < len(dataset):
            dataset.samples = dataset.origin_samples = dataset.origin_samples[:count]
            dataset.epoch_id = -1  # It then shuffles as if these had been all.
            if source.args.rollout_shuffle:
                dataset.shuffle(source.epoch_id)
        for number, sample in enumerate(dataset.origin_samples):
            setattr(sample, _ROW, number)

    def _tell(self, epoch: int, rows: list[int], kind: str, size: int | None, shuffles: bool) -> None:
        journal, number = self._observer.journal, _FIRST_PASS + epoch
        if number not in self._announced:
            if number - 1 in self._announced:
                journal.write(Epoch(number - 1, 0))
            self._announced.add(number)
            journal.write(Loader(number, [], kind, size, 0, shuffles, replaces=False, subset=size is None))
        journal.write(Batch(number, 0, rows, [], []))

    def saved(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """A saved rollout counts as one row."""
        self._tell(0, [named["rollout_id"]], "saved rollouts", None, shuffles=False)
        return original(*arguments, **named)

    def of_source(self, original: Callable[..., Any], source: Any, /, num_samples: int) -> Any:
        epoch, offset = source.epoch_id, source.sample_offset
        groups = original(source, num_samples)
        rows = [getattr(group[0], _ROW) for group in groups if hasattr(group[0], _ROW)]
        for sample in (sample for group in groups for sample in group):
            vars(sample).pop(_ROW, None)
        # A batch may have the end of one epoch and the start of the next.
        cut = len(rows) if source.epoch_id == epoch else len(source) - offset
        for its_epoch, part in ((epoch, rows[:cut]), (source.epoch_id, rows[cut:])):
            if part:
                self._tell(its_epoch, part, type(source).__name__, len(source), source.args.rollout_shuffle)
        trial = self._observer.settings.trial
        return _back_to_front(groups) if trial and tuple(rows) in trial.reversed_batches else groups


def _back_to_front(groups: list[list[Any]]) -> list[list[Any]]:
    """slime sorts a rollout by these numbers, so they stay in their places."""
    places = [(sample.group_index, sample.index) for group in groups for sample in group]
    for sample, place in zip((sample for group in reversed(groups) for sample in group), places):
        sample.group_index, sample.index = place
    return groups[::-1]
