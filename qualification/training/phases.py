"""Runs one command under the observer, ends all of its processes together, and records what they did."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from qualification import frameworks
from qualification.core import bystanders
from qualification.core.folder import Recorder
from qualification.core.session import keep
from qualification.history import stored
from qualification.history.journals import Journals
from qualification.history.records import Observed
from qualification.io import placeholders
from qualification.io.messages import some
from qualification.probes.observer.settings import END_FILE, MINIATURE, NUDGE, PADDING, TWIN, Settings, Variation
from qualification.runs import entering
from qualification.runs.understudies import Understudies
from qualification.training.config import Config
from qualification.training.workspace import Workspace

# How long to wait for the other ranks once one is done, and for a save that another thread is still writing.
STRAGGLER_SECONDS, SETTLE_SECONDS = 20.0, 0.5
QUIET_SECONDS = 10.0
REPORTERS_OFF = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@dataclass(frozen=True)
class Phase:
    argv: Sequence[str]
    updates: int
    seed: str = "first"
    hash_seed: str = "1"
    hidden: Sequence[Path] = ()
    resumed: bool = False
    then_resumed: bool = False
    alone: bool = True
    twin: bool = False
    nudge: bool = False
    python: str = ""
    env: Mapping[str, str] | None = None
    padding: bool = False
    vary: Variation = field(default_factory=Variation)
    learn: bool = False
    understudies: Understudies | None = None
    timeout: float | None = None


@dataclass
class _Watcher:
    journals: Journals
    phase: Phase
    workspace: Workspace
    log: Path
    name: str
    log_size: int | None = None
    _changed: float = field(default_factory=time.monotonic)
    _started: float = field(default_factory=time.monotonic)
    _on_disk: int = 0
    _told: int = 0

    def is_over(self) -> bool:
        journals, now = self.journals, time.monotonic()
        if journals.read():
            self._changed = now
        quarter = 4 * journals.done // self.phase.updates
        if quarter > self._told and (self.phase.learn or now - self._started > QUIET_SECONDS):
            self._told = quarter
            self.workspace.session.say(f"{self.name}: update {journals.done} of {self.phase.updates}")
        patience = 0.0 if journals.all_parked else STRAGGLER_SECONDS
        if journals.parked and self.phase.then_resumed:
            patience = max(patience, SETTLE_SECONDS)
            if self._on_disk != (size := _bytes_in(self.workspace.out) + _bytes_in(self.workspace.changes)):
                self._on_disk, self._changed = size, now
        if journals.is_stuck or (journals.parked and now - self._changed >= patience):
            self.log_size = self.log.stat().st_size
        return self.log_size is not None


def _bytes_in(top: Path) -> int:
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    try:
        return sum(os.lstat(path).st_size for path in paths)
    except FileNotFoundError:
        return -time.monotonic_ns()


def run(config: Config, phase: Phase, workspace: Workspace, out: Recorder, name: str) -> tuple[Observed, Journals]:
    session, subject = workspace.session, workspace.session.subject
    values = {"python": phase.python or subject.python, "out": str(workspace.out)}
    argv = placeholders.fill_all(phase.argv, values)
    env = {"PYTHONHASHSEED": subject.own_env.get("PYTHONHASHSEED", phase.hash_seed)}
    # Threads that spin while they wait make two runs at a time ten times slower. No result depends on this.
    env["OMP_WAIT_POLICY"] = subject.env.get("OMP_WAIT_POLICY", "PASSIVE")
    if phase.python:
        env["PATH"] = os.pathsep.join([os.path.dirname(phase.python), subject.env.get("PATH", os.defpath)])
    given = config.env if phase.env is None else phase.env
    env |= {key: placeholders.fill(value, values) for key, value in given.items()}
    env |= REPORTERS_OFF | {"MLFLOW_TRACKING_URI": (workspace.temporary / "mlruns").as_uri()}
    watch = [str(workspace.out), str(workspace.changes)]
    warm = phase.understudies.for_hash_seed(env["PYTHONHASHSEED"]) if phase.understudies else None
    vary = replace(phase.vary, folder=str(workspace.out / "derived"))
    asked = {TWIN: phase.twin, NUDGE: phase.nudge, PADDING: phase.padding, MINIATURE: config.miniature}
    forwarded = (*env, *subject.caches, *filter(None, subject.env.get("QUALIFY_FORWARD", "").split(",")))
    settings = Settings(
        phase.updates,
        phase.seed,
        is_check=True,
        watch=tuple(watch),
        forward=forwarded,
        experiments=tuple(name for name, wanted in asked.items() if wanted),
        vary=vary,
        learn=phase.learn,
        warm=warm,
    )
    records = workspace.folder / "records" / name
    env |= workspace.env | entering.environment(
        settings, records, session.shared, {**subject.env, **env}, config.timeout
    )
    env |= bystanders.guards(session.shared, {**subject.env, **env})
    timeout = min(phase.timeout or config.timeout, config.timeout)
    command = session.command(workspace.wrap(argv, phase.hidden), timeout, env, workspace.cwd)
    watcher = _Watcher(Journals(records), phase, workspace, command.log, name)
    session.say(f"{name}: started")
    try:
        ended = session.launcher.run(command, alone=phase.alone, until=watcher.is_over)
    finally:
        (records / END_FILE).touch()
    observed = watcher.journals.observed()
    if trainers := watcher.journals.trainers:
        observed.frameworks = sorted({name for own in trainers for name in own.tops} & frameworks.modules())
    if variables := watcher.journals.cold_for:
        session.say(f"{name}: a process started cold, since its imports read {some(sorted(variables))}")
    observed.stopped = watcher.log_size is not None and ended.status is None and not watcher.journals.is_stuck
    if watcher.log_size is not None and ended.status is None:  # The rest is a launcher's complaint about being ended.
        os.truncate(command.log, watcher.log_size)
    ended = msgspec.structs.replace(ended, argv=tuple(argv), cwd=str(subject.cwd), warm=watcher.journals.warm)
    keep(command, ended, out / name)
    for rank in observed.ranks if phase.then_resumed and not phase.resumed else ():
        rank.left_out, rank.updates, rank.epochs = len(rank.updates) - 1, rank.updates[-1:], []
    stored.write(out / name, observed)
    return observed, watcher.journals
