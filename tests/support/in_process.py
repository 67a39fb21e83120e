"""The observer in the test's own process, with every patch undone afterwards."""

import contextlib
import json
from dataclasses import dataclass

import msgspec
import torch
from torch import nn

from qualification.history.journals import Journals
from qualification.probes.observer.events import Broken
from qualification.probes.observer.journal import Journal
from qualification.probes.observer.observer import Observer
from qualification.probes.observer.settings import SETTINGS_FILE, Settings


class Parked(BaseException):
    """Where a real process would wait to be ended."""


class Broke(BaseException):
    """The observer raised an exception, whose traceback this holds."""


class _Journal(Journal):
    def park(self, why=None):
        raise Broke(why.what) if isinstance(why, Broken) else Parked()


@dataclass
class Watched:
    observer: Observer
    folder: object

    def events(self, kind):
        lines = (line for path in sorted(self.folder.glob("*.jsonl")) for line in path.read_text().splitlines())
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    @property
    def history(self):
        """As the harness reads it."""
        return Journals(self.folder).observed()

    @property
    def trainer(self):
        (process,) = self.history.ranks
        return process

    @property
    def updates(self):
        return self.trainer.updates

    def names(self, numbers):
        parameters = self.trainer.parameters
        return sorted(parameters[number].name for number in numbers)


def write_settings(folder, updates=100, is_check=True, **settings):
    folder.mkdir()
    (folder / SETTINGS_FILE).write_bytes(msgspec.json.encode(Settings(updates, is_check=is_check, **settings)))
    return str(folder)


@contextlib.contextmanager
def observing(folder, **settings):
    observer = Observer(_Journal(write_settings(folder, **settings)))
    try:
        observer.start()
        yield Watched(observer, folder)
    finally:
        observer.stop()


def network(*middle):
    """The same weights each time. Its parameters are `0.*` and, without `middle`, `2.*`."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), *middle, nn.Linear(8, 4))


class Summing(nn.Module):
    """Each token sees the sum of those before it."""

    def __init__(self, leaks):
        super().__init__()
        self.words, self.head, self.leaks = nn.Embedding(16, 8), nn.Linear(8, 16), leaks

    def forward(self, ids, mask=None, positions=None):
        sees = torch.ones(len(ids), ids.shape[1], ids.shape[1]).tril()
        if mask is not None and not self.leaks:
            sees = sees * mask[:, None, :]
        if positions is not None and not self.leaks:
            sequence = (positions == 0).cumsum(1)
            sees = sees * (sequence[:, :, None] == sequence[:, None, :])
        return self.head(sees @ self.words(ids))


def batch(number=0, rows=6):
    return torch.randn(rows, 4, generator=torch.Generator().manual_seed(number))


def loss_of(model, inputs):
    return (model(inputs) - inputs).square().mean()


def train(model=None, updates=3, optimizer=None, scale=1.0, before_step=lambda model: None, clear=True):
    """A healthy loop, unless its arguments say otherwise."""
    model = network() if model is None else model
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 1e-2)
    for number in range(updates):
        (scale * loss_of(model, batch(number))).backward()
        before_step(model)
        optimizer.step()
        if clear:
            optimizer.zero_grad()
    return model
