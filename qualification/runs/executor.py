"""Carries out a `Run`, and records its exit, its log and its history in the evidence."""

import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from qualification import frameworks
from qualification.core.command import Command, Exit, Watch
from qualification.core.folder import Recorder
from qualification.core.session import Session, keep
from qualification.history import stored
from qualification.history.journals import Journals
from qualification.history.records import Observed
from qualification.history.weighing_events import Texts
from qualification.io import placeholders
from qualification.io.messages import some
from qualification.probes.observer.settings import END_FILE, NEXT_STEP, Settings, Variation
from qualification.runs import bootstrap, kill_guards, reporters, saved, shield
from qualification.runs.run import Run
from qualification.runs.stopping import Stopper
from qualification.runs.warm import WarmInterpreters
from qualification.runs.workspace import Workspace, hub_of

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
STAND_IN_VARIABLES = {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}


class OutOfTime(Exception):
    """The entry has reached its deadline."""


@dataclass
class Executor:
    """For the runs of one entry. A command that is unchanged runs `in_sandbox`, and one written for qualify `in_place`."""

    session: Session
    out: Recorder
    timeout: float
    alone: bool = True
    """No other command may run beside one of these."""
    hidden: Sequence[Path] = ()
    """The user's files that a run in a sandbox must not find."""
    warm: WarmInterpreters | None = None
    """For the processes of a run in a sandbox to hand their programs to."""
    lacks_gpu: bool = False
    stand_in: bool = False
    """The runs in a sandbox get stand-ins for a GPU."""
    preload: Sequence[str] = ()
    """The modules that are imported ahead of a run in place. If that cannot be done, the run raises NotWarm."""
    reward: str = ""
    """The function that pays a reply, if the plan names it."""
    texts: Texts = field(default_factory=Texts)
    deadline: float = math.inf
    """By `time.monotonic`. A run in a sandbox that is not over by then raises OutOfTime."""
    made: Callable[[str, float], None] = lambda run, seconds: None
    _saves: dict[str, saved.Save] = field(default_factory=dict)
    """By the name of each run that another continues."""

    def in_sandbox(
        self,
        run: Run,
        workspace: Workspace,
        continued: bool = False,
        meanwhile: Callable[[Journals], None] | None = None,
    ) -> tuple[Observed, Journals]:
        """Observes it, and ends all its processes once it has done its updates. A child follows if it is `continued`."""
        if time.monotonic() >= self.deadline:
            raise OutOfTime
        session, events = self.session, workspace.folder / "records" / run.name
        save = self._saves.get(run.parent.name if run.parent else "", saved.Save())
        argv, env = self._filled(run, workspace.out, **save.places)
        # Threads that spin while they wait make two runs at a time ten times slower. No result depends on this.
        env.setdefault("OMP_WAIT_POLICY", session.subject.env.get("OMP_WAIT_POLICY", "PASSIVE"))
        if self.stand_in:
            env |= STAND_IN_VARIABLES
        warm, place = None, None
        if self.warm and not run.cold:
            warm, place = self.warm.for_hash_seed(env["PYTHONHASHSEED"])
        allow = workspace.terms.allow
        inherited = {**session.subject.env, **env}
        quiet = reporters.quietened(inherited, {**session.subject.own_env, **env}, allow)
        env |= {name: value for name, value in quiet.items() if inherited.get(name) != value}
        enclosed = workspace.enclose(run.name, argv, quiet, () if run.parent else self.hidden, place)
        settings = replace(
            self._settings(run, workspace, [*env, *enclosed.for_workers]),
            warm=warm,
            hub_allowed=reporters.is_allowed(hub_of(quiet), allow),
        )
        env |= enclosed.env | bootstrap.observing(settings, events, session.shared, self.timeout)
        command = self._command(run, enclosed.argv, env, workspace.cwd)
        dropped = inherited.keys() - quiet.keys()
        if self.stand_in and inherited.get(VISIBLE_GPUS) in ("", "-1"):  # As a CI without GPUs may have it.
            dropped.add(VISIBLE_GPUS)
        command = replace(command, env={name: value for name, value in command.env.items() if name not in dropped})

        journals = Journals(events)
        saves = [workspace.out, workspace.changes] if continued else []
        stopper = Stopper(run, journals, command.log, saves, session.say)

        def is_over() -> bool:
            if meanwhile:
                meanwhile(journals)
            return stopper.is_over() or time.monotonic() >= self.deadline

        session.say(f"{run.name}: started")
        try:
            ended = session.launcher.run(command, alone=self.alone, until=is_over)
        finally:
            (events / END_FILE).touch()
        # Half a run could look like a fault beside a whole one. The first keeps what it saw, unless it was whole once.
        is_cut_off = time.monotonic() >= self.deadline and stopper.log_size is None and ended.status is None
        if is_cut_off and (not run.is_first or stored.exists(self.out.folder / run.name)):
            raise OutOfTime

        history = _history(run, journals, continued)
        if continued:
            self._saves[run.name] = saved.last(journals, workspace)
        save.note_reading(history, journals)
        if run.trial:
            history.weighings = journals.weighings(self.texts, ended_by_itself=not journals.parked)
        history.lacks_gpu, history.stand_ins = self.lacks_gpu, sorted(journals.stand_ins) if self.stand_in else None
        if stopper.log_size is not None and ended.status is None:
            history.stopped = not journals.is_stuck
            os.truncate(command.log, stopper.log_size)  # The rest is a launcher's complaint about being ended.
        if journals.cold_for:
            session.say(f"{run.name}: a process started cold, since its imports read {some(sorted(journals.cold_for))}")
        ended = msgspec.structs.replace(ended, argv=tuple(argv), cwd=str(session.subject.cwd), warm=journals.warm)
        keep(command, ended, self.out / run.name)
        stored.write(self.out / run.name, history)
        means, refusals = workspace.terms.means, shield.refusals(enclosed.state, journals.last_update_at)
        (self.out / run.name).record(
            shield.SHIELD_FILE, shield.Shield(1, means.layered, means.supervised, allow, refusals)
        )
        if is_cut_off:
            raise OutOfTime
        self.made(run.name, ended.seconds)
        return history, journals

    def in_place(self, run: Run, out: Path, observe: bool = False, watch: Watch | None = None) -> Exit:
        """Lets it end by itself, with `out` as its `{out}`. The observer, if it is asked for, only watches."""
        session = self.session
        out.mkdir(parents=True, exist_ok=True)
        argv, env = self._filled(run, out)
        events = session.scratch() / "events" if observe else None
        if events:
            env |= bootstrap.observing(Settings(sys.maxsize), events, session.shared, self.timeout)
        command = replace(self._command(run, argv, env, session.subject.cwd), watch=watch)
        session.say(run.name)
        if session.warm and self.preload and not run.cold:
            ended = session.warm.run(command, session.subject.python, self.preload, alone=self.alone)
        else:
            ended = session.launcher.run(command, alone=self.alone)
        if events and ended.status == 0:
            stored.write(self.out / run.name, Journals(events).observed())
        return keep(command, ended, self.out / run.name)

    def hash_seed(self, wanted: str) -> str:
        """The plan's choice comes first."""
        return self.session.subject.own_env.get("PYTHONHASHSEED", wanted)

    def _filled(self, run: Run, out: Path, **places: str) -> tuple[list[str], dict[str, str]]:
        """Its arguments, and the variables that it adds to the subject's."""
        subject = self.session.subject
        values = {"python": run.python or subject.python, "out": str(out), **places}
        env = {"PYTHONHASHSEED": self.hash_seed(run.hash_seed)}
        if run.python:
            env["PATH"] = os.pathsep.join([os.path.dirname(run.python), subject.env.get("PATH", os.defpath)])
        env |= {name: placeholders.fill(value, values) for name, value in (run.env or {}).items()}
        return placeholders.fill_all(run.argv, values), env

    def _command(self, run: Run, argv: Sequence[str], env: dict[str, str], cwd: Path) -> Command:
        session = self.session
        inherited = {**session.subject.env, **env}
        env = env | {"PYTHONPATH": bootstrap.python_path(session.shared, inherited)}
        env |= kill_guards.variables(session.shared, inherited)
        return session.command(argv, min(run.timeout or self.timeout, self.timeout), env, cwd)

    def _settings(self, run: Run, workspace: Workspace, forward: Sequence[str]) -> Settings:
        subject, trial = self.session.subject, run.trial
        named = {*(swap.prompt for swap in trial.swaps), *(move.text for move in trial.moves)} if trial else set()
        return Settings(
            run.updates,
            run.seed,
            is_check=True,
            watch=(str(workspace.out), str(workspace.changes)),
            forward=(*forward, *subject.caches, *filter(None, subject.env.get("QUALIFY_FORWARD", "").split(","))),
            experiments=run.experiments,
            vary=replace(run.vary or Variation(), folder=str(workspace.out / "derived")),
            trial=trial,
            texts=self.texts.tokens(named) if named else (),
            reward=self.reward,
            swapped_seats=run.swapped_seats,
            learn=run.is_first,
            scouts=run.scouts,
            stand_in=self.stand_in,
            lacks_gpu=self.lacks_gpu or self.stand_in,
        )


def _history(run: Run, journals: Journals, continued: bool) -> Observed:
    """Without the parts that no check reads, to keep the evidence small."""
    history = journals.observed()
    if journals.trainers:
        imported = {name for trainer in journals.trainers for name in trainer.tops}
        history.frameworks = sorted(imported & frameworks.modules())
    if not run.is_first:
        history.drop_samples()
    if continued and not run.parent and NEXT_STEP not in run.experiments:
        history.keep_last_update()
    if run.only_rates:
        history.keep_rates()
    return history
