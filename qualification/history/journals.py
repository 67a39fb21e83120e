"""Reads the files of events that observed processes are writing, as they grow, and makes one history of them."""

import bisect
import itertools
import json
import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from qualification.history import roles, weighed_rows, weighing_events
from qualification.history.options import Options
from qualification.history.records import (
    Batch,
    Epoch,
    Loop,
    MissingHook,
    Observed,
    Padding,
    Parameter,
    Process,
    Sync,
    Update,
    Worker,
    Write,
)
from qualification.history.token_events import Anonymiser, Drew, RolloutBegan, TokenEvents, Trained
from qualification.history.weighings import Stamp, Weighings

_OF_A_STEP = {"event", "joins", "at", "process", *Update.__struct_fields__}


@dataclass
class _Journal:
    """The file of one process."""

    pid: int
    parent_pid: int | None = None
    bytes_read: int = 0
    process: Process = field(default_factory=Process)
    tokens: TokenEvents = field(default_factory=TokenEvents)
    ledger: weighing_events.WeighingEvents = field(default_factory=weighing_events.WeighingEvents)
    stamps: list[tuple[int, Stamp]] = field(default_factory=list)
    """Each with its time."""
    epochs: dict[int, Epoch] = field(default_factory=dict)
    step_times: list[float] = field(default_factory=list)
    batch_times: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By the number of an epoch, when it gave each batch, and then when it ended."""
    options: Options = field(default_factory=Options)
    parked: bool = False
    exited: bool = False
    written_at: int = 0


class Program(msgspec.Struct, frozen=True):
    """What a process that trains had imported by its first update, and its environment at its start and at torch's."""

    program: str
    python: str
    started: dict[str, str]
    imported: dict[str, str]
    modules: list[str] = []
    tops: list[str] = []
    """Every top-level module, also of a checkout."""
    own_files: list[str] = []
    changed: dict[str, str] = {}
    """A digest of each variable that it has set since its start."""
    late: list[str] = []
    """Those of them that a warm interpreter's imports had read before."""


def _join(update: Update, more: Update) -> None:
    """Several optimizers step on the gradients of one backward pass."""
    update.optimizer |= {key: update.optimizer.get(key, "") + digest for key, digest in more.optimizer.items()}
    update.weights = more.weights | update.weights
    update.gradient |= more.gradient
    update.after |= more.after
    update.rates |= more.rates
    update.schedule += more.schedule
    update.stale += more.stale
    update.more.setdefault("joined", []).append({name: value for name, value in more.more.items() if value})


def _read_ahead(process: Process) -> list[Epoch]:
    """The passes that may have fed the updates, although none had an update between its batches."""
    epochs = []
    for epoch in process.epochs:
        later = process.updates[epoch.batches[0].update :] if epoch.batches else []
        inputs = {digest for update in later for digest in update.batch}
        # What every batch holds, such as a mask of ones, shows nothing.
        digests = Counter(digest for batch in epoch.batches for digest in set(batch.tensors))
        used = sum(
            any(digests[digest] == 1 for digest in inputs.intersection(batch.tensors)) for batch in epoch.batches
        )
        if used > 1 or (later and epoch.shuffles):
            epochs.append(msgspec.structs.replace(epoch, reaches_model=used > 1))
    return epochs


def _reader_for(driver: _Journal, journals: list[_Journal]) -> _Journal:
    """A driver that trains while it samples may hand its loader to the process that collects the rollouts."""
    if driver.epochs or not (driver.process.loop and driver.process.loop.lag):
        return driver
    readers = (journal for journal in journals if not journal.step_times)
    return max(readers, key=lambda journal: sum(map(len, journal.batch_times.values())))


def _dated_by(step_times: list[float], driver: _Journal) -> list[Epoch]:
    """A driver takes no step, so its batches are placed among the updates of another process."""
    epochs = []
    for number, epoch in driver.epochs.items():
        done = [bisect.bisect(step_times, time) for time in driver.batch_times[number]]
        batches = [msgspec.structs.replace(batch, update=n) for batch, n in zip(epoch.batches, done, strict=False)]
        epochs.append(msgspec.structs.replace(epoch, batches=batches, ended=None if epoch.ended is None else done[-1]))
    return [epoch for epoch in epochs if epoch.trains]


def _has_vanished(journal: _Journal, journals: list[_Journal]) -> bool:
    """A driver may kill its workers once it is done with them."""
    if not journal.process.updates or journal.exited or any(other.parked for other in journals):
        return False
    others = (other for other in journals if other.parent_pid != journal.pid)
    return not any(other.exited and other.written_at >= journal.written_at for other in others)


def _add(values: list[Any], value: Any) -> None:
    if value not in values:
        values.append(value)


def _take_step(process: Process, event: dict[str, Any]) -> None:
    update = msgspec.convert(event, Update, str_keys=True)
    update.more = {key: value for key, value in event.items() if key not in _OF_A_STEP}
    if event["joins"]:
        _join(process.updates[-1], update)
    else:
        process.updates.append(update)
    for name, value in event["process"].items():
        setattr(process, name, value)


def _take_work(journal: _Journal, event: dict[str, Any]) -> bool:
    """Whether it is an event of the process's own work."""
    process = journal.process
    match event["event"]:
        case "parameters":
            process.parameters += [Parameter(**fields) for fields in event["parameters"]]
        case "step":
            _take_step(process, event)
            if not event["joins"]:
                journal.step_times.append(event.get("at", 0.0))
        case "next_step":
            process.next_update = msgspec.convert(event, Update, str_keys=True)
        case "loader":
            journal.epochs[event["number"]] = epoch = msgspec.convert(event, Epoch)
            process.epochs.append(epoch)
        case "batch":
            if event["number"] in journal.epochs:  # A forked child goes on with a loader that its parent started.
                journal.epochs[event["number"]].batches.append(Batch(*(event[key] for key in Batch.__struct_fields__)))
                journal.batch_times[event["number"]].append(event.get("at", 0.0))
        case "epoch":
            if event["number"] in journal.epochs:
                journal.epochs[event["number"]].ended = event["update"]
                journal.batch_times[event["number"]].append(event.get("at", 0.0))
        case "synced":
            process.syncs.append(msgspec.convert(event, Sync))
        case "drives":
            process.drives = True
        case "loop":
            process.loop = msgspec.convert(event, Loop)
        case "padding":
            process.padding.append(msgspec.convert(event, Padding))
        case "unseen":
            _add(process.unseen, event["what"])
        case "ran":
            process.ran_model = True
        case "backward":
            process.backward = True
        case "rollout":
            journal.tokens.begin(msgspec.convert(event, RolloutBegan))
            _add(process.drawn_widths, event["width"])
        case "drew":
            journal.tokens.draw(msgspec.convert(event, Drew))
        case "discarded":
            journal.tokens.discard(event["rollout"], event["rows"], event["filler"])
        case "stray_draw":
            _add(process.stray_widths, event["width"])
        case "scored_tokens":
            _add(process.scored_widths, event["width"])
        case "trained_tokens":
            journal.tokens.batches.append((len(process.updates) + 1, msgspec.convert(event, Trained)))
        case "stamped":
            journal.stamps.append((event["time"], Stamp(*(event[key] for key in Stamp.__struct_fields__))))
        case kind if kind in weighing_events.KINDS:
            journal.ledger.take(event)
        case _:
            return False
    return True


class Journals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._journals: dict[str, _Journal] = {}
        self._workers: list[tuple[int, Worker]] = []
        self._versions: dict[str, str] = {}
        self._run = Observed()
        self._is_ending = False
        """From then on a process may fail only because the harness has ended another."""
        # These paths guide the run, and are not evidence.
        self.written: dict[int, list[str]] = {}
        self.loaded: list[str] = []
        self.outputs: list[str] = []
        self.trainers: list[Program] = []
        self.started: list[Program] = []
        """Those that have imported torch, before it is known which of them trains."""
        self.importers: set[str] = set()
        """The programs that imported torch or Ray."""
        self.imported: dict[str, dict[str, None]] = defaultdict(dict)
        """By program, the installed modules that any of its processes imported, in order."""
        self.warm = False
        self.cold_for: set[str] = set()
        """The variables for whose sake a process did its own imports."""
        self.stand_ins: list[str] = []
        self.last_update_at = 0.0
        self.restores = False
        """It loaded an optimizer's state."""
        self.opened: set[tuple[int, int]] = set()
        """The size and the time of each file that it read, in a run that notes them."""

    def read(self) -> bool:
        """Whether there was anything new."""
        news, self._is_ending = False, bool(self.parked or self.is_stuck)
        for path in sorted(self._folder.glob("*.jsonl")):
            if path.stem not in self._journals:
                self._journals[path.stem] = _Journal(int(path.stem.rpartition("-")[2]))
            journal = self._journals[path.stem]
            if (status := path.stat()).st_size > journal.bytes_read:
                journal.written_at = status.st_mtime_ns
                with path.open("rb") as file:
                    file.seek(journal.bytes_read)
                    for line in file:
                        if not line.endswith(b"\n"):  # It is being written, and its rest must not be taken for a line.
                            break
                        journal.bytes_read += len(line)
                        self._take(journal, json.loads(line))
                        news = True
        return news

    def _take(self, journal: _Journal, event: dict[str, Any]) -> None:
        if event["event"] == "step":
            self.last_update_at = max(self.last_update_at, event.get("at", 0.0))
        if _take_work(journal, event):
            return
        process, run = journal.process, self._run
        match event["event"]:
            case "process":
                journal.parent_pid, process.rank = event.get("parent"), event.get("rank")
                self.warm |= event["warm"]
            case "wrote":
                process.writes.append(msgspec.convert(event, Write))
                self.written.setdefault(event["update"], []).extend(event["files"])
            case "worker":
                process.loads_for_parent = True
                self._workers.append((event["parent"], msgspec.convert(event, Worker)))
            case "loss":
                run.bad_losses = sorted({*run.bad_losses, event["update"]})
            case "loaded" | "outputs":
                getattr(self, event["event"]).append(event["path"])
            case "stand_in":
                _add(self.stand_ins, event["name"])
            case "unsent":
                run.unsent = sorted({*run.unsent, *event["names"]})
            case "resized":
                run.resized = event["changes"]
            case "blocked" | "withheld" | "broken" | "needs_gpu":
                getattr(run, event["event"]).append(event["what"])
            case "library":
                self._versions[event["library"]] = event["version"]
            case "missing_hook":
                version = self._versions.get(event["library"], "")
                _add(run.missing_hooks, MissingHook(event["library"], version, event["hook"], event["needed_by"]))
            case "miniature":
                _add(run.miniatures, event["what"])
            case "witness":
                run.witnesses.append(event["worker"])
            case "trains":
                self.trainers.append(msgspec.convert(event, Program))
            case "started":
                self.started.append(msgspec.convert(event, Program))
            case "imports":
                self.importers.add(event["program"])
            case "imported":
                self.imported[event["program"]] |= dict.fromkeys(event["modules"])
            case "cold":
                self.cold_for.update(event["variables"])
            case "options":
                told = msgspec.convert(event, Options)
                by_flag = {option.flag: option for option in (*journal.options.options, *told.options)}
                journal.options = Options(list(by_flag.values()), told.loads)
            case "opened":
                self.opened.add((event["size"], event["changed"]))
            case "restores":
                self.restores = True
            case "exited":
                journal.exited = True
                if not (self._is_ending or process.failure):
                    process.failure, process.raised = event["failure"], event["raised"]
            case "parked":
                journal.parked = True
            case kind:
                process.more.setdefault(kind, []).append({key: event[key] for key in event if key != "event"})

    @property
    def is_stuck(self) -> bool:
        return bool(self._run.blocked or self._run.broken or self._run.needs_gpu or self._run.unsent)

    @property
    def parked(self) -> int:
        return sum(journal.parked for journal in self._journals.values())

    @property
    def all_parked(self) -> bool:
        trainers = [journal.process for journal in self._journals.values() if journal.process.updates]
        ranks = max([1, *(process.world for process in trainers)])
        is_driven = any(journal.process.loop and not journal.step_times for journal in self._journals.values())
        # A driver that has its critic and its actor take turns waits for the first for ever. Both have saved by then.
        if is_driven and len({len(process.updates) for process in trainers}) == 1:
            return self.parked >= ranks
        return self.parked >= max(ranks, len(trainers))

    @property
    def done(self) -> int:
        return max((len(journal.process.updates) for journal in self._journals.values()), default=0)

    @property
    def seconds_per_update(self) -> float:
        """The median, since one update may wait for a compiler or an evaluation."""
        times = max((journal.step_times for journal in self._journals.values()), key=len, default=[])
        return statistics.median([later - earlier for earlier, later in itertools.pairwise(times)] or [math.inf])

    @property
    def options(self) -> Options:
        """Those of a process that trains, and those of its parent if that started it as a function."""
        by_pid = {journal.pid: journal for journal in self._journals.values()}
        for journal in (journal for journal in by_pid.values() if journal.step_times):
            parent = by_pid.get(journal.parent_pid or 0)
            is_bare = all(option.kind == "word" for option in journal.options.options)
            inherited = parent.options.options if parent and is_bare else []
            by_flag = {option.flag: option for option in (*journal.options.options, *inherited)}
            return Options(list(by_flag.values()), journal.options.loads)
        return Options()

    def observed(self) -> Observed:
        self.read()
        journals = [journal for _, journal in sorted(self._journals.items())]
        anonymiser = Anonymiser([journal.tokens for journal in journals], self.done)
        processes: list[Process] = []
        places: dict[int | None, int] = {}
        driver = next((journal for journal in journals if journal.process.loop and not journal.step_times), None)
        step_times = max((journal.step_times for journal in journals), key=len, default=[])
        for journal in journals:  # In order of their start, so a parent comes before its children.
            process = msgspec.structs.replace(journal.process, parent=places.get(journal.parent_pid))
            process.workers = [worker for parent, worker in self._workers if parent == journal.pid]
            process.rollouts, process.sampler_weights = anonymiser.rollouts(journal.tokens)
            process.sampler_names = journal.tokens.sampler_names()
            process.batches = anonymiser.batches(journal.tokens)
            process.loaded_batches = sum(len(epoch.batches) for epoch in process.epochs)
            if driver:  # The loaders of its ranks only cut each rollout into mini-batches.
                process.epochs = _dated_by(step_times, _reader_for(driver, journals)) if journal is driver else []
            else:
                process.epochs = process.training_epochs or _read_ahead(process)
            process.vanished = _has_vanished(journal, journals)
            places[journal.pid] = len(processes)
            processes.append(process)
        run = msgspec.structs.replace(
            self._run, processes=processes, stride=anonymiser.stride, echoes=anonymiser.echoes()
        )
        stamps = sorted((pair for journal in journals for pair in journal.stamps), key=lambda pair: pair[0])
        run.stamps = [stamp for _, stamp in stamps]
        roles.measure(run)
        roles.form_teams([process for process in processes if process.updates])
        return run

    def weighings(self, texts: weighing_events.Texts, ended_by_itself: bool) -> Weighings:
        journals = (journal for _, journal in sorted(self._journals.items()))
        sources = [weighing_events.Source(each.tokens, each.ledger, len(each.process.updates)) for each in journals]
        return weighed_rows.weighings(sources, texts, ended_by_itself)
