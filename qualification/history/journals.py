"""Reads the files of events that observed processes are writing, as they grow."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from qualification.history.records import (
    Batch,
    Epoch,
    Loop,
    Observed,
    Padding,
    Parameter,
    Rank,
    Update,
    Worker,
    Write,
)


@dataclass
class _Process:
    read: int = 0
    rank: Rank = field(default_factory=Rank)
    epochs: dict[int, Epoch] = field(default_factory=dict)
    parked: bool = False


class Program(msgspec.Struct, frozen=True):
    """What a process that trains had imported by its first update, and its environment at its start and at torch's."""

    program: str
    python: str
    modules: list[str]
    started: dict[str, str]
    imported: dict[str, str]
    tops: list[str] = []
    """Every top-level module, also of a checkout."""


def _join(update: Update, more: Update) -> None:
    """Several optimizers step on the gradients of one backward pass."""
    update.optimizer |= {key: update.optimizer.get(key, "") + digest for key, digest in more.optimizer.items()}
    update.weights = more.weights | update.weights
    update.gradient |= more.gradient
    update.after |= more.after
    update.rates |= more.rates
    update.schedule += more.schedule
    update.stale += more.stale


class Journals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: dict[str, _Process] = {}
        self._workers: list[tuple[int, Worker]] = []
        self._seen = Observed(1)
        # These paths guide the run, and are not evidence.
        self.written: dict[int, list[str]] = {}
        self.loaded: list[str] = []
        self.outputs: list[str] = []
        self.trainers: list[Program] = []
        self.importers: set[str] = set()
        """The programs that imported torch."""
        self.warm = False
        self.cold_for: set[str] = set()
        """The variables for whose sake a process did its own imports."""
        self.restores = False
        """It loaded an optimizer's state."""

    def read(self) -> bool:
        """Whether there was anything new."""
        news = False
        for path in sorted(self._folder.glob("*.jsonl")):
            process = self._processes.setdefault(path.stem, _Process())
            if path.stat().st_size > process.read:
                with path.open("rb") as file:
                    file.seek(process.read)
                    for line in (line for line in file if line.endswith(b"\n")):
                        process.read += len(line)
                        self._take(process, json.loads(line))
                        news = True
        return news

    def _take(self, process: _Process, event: dict[str, Any]) -> None:
        rank, seen = process.rank, self._seen
        match event["event"]:
            case "parameters":
                rank.parameters += [Parameter(**fields) for fields in event["parameters"]]
            case "step":
                update = msgspec.convert(event, Update, str_keys=True)
                _join(rank.updates[-1], update) if event["joins"] else rank.updates.append(update)
                process.rank = msgspec.structs.replace(rank, **event["process"])
            case "loader":
                process.epochs[event["number"]] = epoch = msgspec.convert(event, Epoch)
                rank.epochs.append(epoch)
            case "batch" if event["number"] in process.epochs:
                process.epochs[event["number"]].batches.append(Batch(*map(event.__getitem__, Batch.__struct_fields__)))
            case "epoch" if event["number"] in process.epochs:
                process.epochs[event["number"]].ended = event["update"]
            case "wrote":
                rank.writes.append(msgspec.convert(event, Write))
                self.written.setdefault(event["update"], []).extend(event["files"])
            case "worker":
                self._workers.append((event["parent"], msgspec.convert(event, Worker)))
            case "loss":
                seen.bad_losses = sorted({*seen.bad_losses, event["update"]})
            case "loaded" | "outputs":
                getattr(self, event["event"]).append(event["path"])
            case "blocked" | "withheld" | "broken":
                getattr(seen, event["event"]).append(event["what"])
            case "loop":
                rank.loop = msgspec.convert(event, Loop)
            case "padding":
                rank.padding.append(msgspec.convert(event, Padding))
            case "miniature":
                seen.miniatures = list(dict.fromkeys([*seen.miniatures, event["what"]]))
            case "witness":
                seen.witnesses.append(event["worker"])
            case "trains":
                self.trainers.append(msgspec.convert(event, Program))
            case "imports":
                self.importers.add(event["program"])
            case "cold":
                self.cold_for.update(event["variables"])
            case "process":
                self.warm |= event["warm"]
            case "restores":
                self.restores = True
            case "parked":
                process.parked = True

    @property
    def is_stuck(self) -> bool:
        return bool(self._seen.blocked or self._seen.broken)

    @property
    def parked(self) -> int:
        return sum(process.parked for process in self._processes.values())

    @property
    def all_parked(self) -> bool:
        ranks = [process.rank for process in self._processes.values() if process.rank.updates]
        return self.parked >= max([1, len(ranks), *(rank.world for rank in ranks)])

    @property
    def done(self) -> int:
        return max((len(process.rank.updates) for process in self._processes.values()), default=0)

    def observed(self) -> Observed:
        self.read()
        ranks = []
        for name, process in sorted(self._processes.items()):
            if process.rank.updates:
                workers = [worker for parent, worker in self._workers if name.endswith(f"-{parent}")]
                epochs = process.rank.training_epochs
                ranks.append(msgspec.structs.replace(process.rank, workers=workers, epochs=epochs))
        ranks.sort(key=lambda rank: rank.rank or 0)
        return msgspec.structs.replace(self._seen, ranks=ranks, processes=len(self._processes))
