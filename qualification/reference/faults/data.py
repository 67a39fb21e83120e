"""Cursors, samplers and buffers that lose, repeat or reorder prompts."""

from typing import Any

from qualification.reference.faults.planting import Original, after, fault, replace, skip
from qualification.reference.training import ranks
from qualification.reference.training.asynchronous import AsynchronousSource, Group
from qualification.reference.training.learner import read
from qualification.reference.training.sources import Stream, SynchronousSource
from qualification.reference.training.task import Cursor
from qualification.reference.training.trainer import Trainer


@fault
def drop_cursor() -> None:
    skip(Cursor, "load_state_dict")


@fault
def lose_sampler_rng() -> None:
    after(Stream, "load", lambda self: self.generator.manual_seed(self.generator.initial_seed()))


@fault
def lose_replay() -> None:
    after(SynchronousSource, "load", lambda self: self.replay.clear())


@fault
def rng_only_mid_epoch() -> None:
    replace(
        Trainer, "load_rng_state", lambda load, self, state: self.source.streams[0].cursor.offset and load(self, state)
    )


@fault
def skip_epoch() -> None:
    after(Cursor, "load_state_dict", lambda self: setattr(self, "epoch", self.epoch + (self.offset == 0)))


@fault
def shuffle_as_first_epoch() -> None:
    def rebuild(cursor: Cursor) -> None:
        replace(cursor, "order", lambda order, epoch, first=cursor.epoch: order(epoch - first))

    after(Cursor, "load_state_dict", rebuild)


@fault
def count_per_process() -> None:
    def relative(state_dict: Original, self: Any) -> dict[str, int]:
        saved = self.epoch * len(self.ids) + self.offset - getattr(self, "began", 0)
        return {**state_dict(self), "epoch": saved // len(self.ids), "offset": saved % len(self.ids)}

    def load(original: Original, self: Any, state: dict[str, int]) -> None:
        original(self, state)
        self.began = self.epoch * len(self.ids) + self.offset

    replace(Cursor, "state_dict", relative)
    replace(Cursor, "load_state_dict", load)


@fault
def drop_epoch_tail() -> None:
    def take(original: Original, self: Cursor, number: int) -> Any:
        if self.offset + number > len(self.ids):
            self.epoch, self.offset = self.epoch + 1, 0
        return original(self, number)

    replace(Cursor, "take", take)


@fault
def share_rank_rng() -> None:
    def load(original: Original, self: Stream, checkpoint: Any) -> None:
        original(self, checkpoint)
        self.generator.set_state(read(checkpoint / "stream-0" / "rng.pt"))

    replace(Stream, "load", load)


@fault
def share_shard() -> None:
    after(Stream, "__init__", lambda self: setattr(self.cursor, "ids", [n - self.number for n in self.cursor.ids]))


@fault
def one_stream_per_rank() -> None:
    replace(Stream, "load", lambda load, self, folder: self.number < ranks.size() and load(self, folder))


@fault
def lose_pending() -> None:
    after(AsynchronousSource, "load", lambda self: self.pending.clear())


@fault
def lose_buffer() -> None:
    after(AsynchronousSource, "load", lambda self: self.buffer.clear())


@fault
def discard_slow_prompts() -> None:
    after(
        AsynchronousSource, "dispatch", lambda self: setattr(self, "pending", [g for g in self.pending if g.delay < 9])
    )


@fault
def train_twice() -> None:
    def collect(original: Original, self: AsynchronousSource, update: int) -> Any:
        samples, figures = original(self, update)
        self.buffer.insert(0, Group(0, samples[-self.settings.group_size :]))
        return samples, figures

    replace(AsynchronousSource, "collect", collect)


@fault
def keep_stale_groups() -> None:
    replace(
        AsynchronousSource, "reason_to_drop", lambda reason, self, group: reason(self, group).replace("too old", "")
    )
