"""Runs the command once, then its control, and then whatever the checks ask for, until they ask for nothing new."""

import contextlib
import shlex
import threading
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from qualification.checks import registry, repeatable, splits, unseeded
from qualification.checks.check import Evidence
from qualification.checks.layout import CONTINUOUS, CONTROL, DEADLINE_FILE, DERIVED, SETUP_FILE, UNBROKEN, Setup
from qualification.core import exits, reference
from qualification.core.command import Cancelled, Exit
from qualification.core.findings import FAIL, WARN
from qualification.core.folder import Recorder
from qualification.core.session import EXIT_FILE, Session
from qualification.core.subject import Subject, find_python
from qualification.history.journals import Journals
from qualification.history.options import Options
from qualification.history.records import Observed
from qualification.history.stored import Histories
from qualification.io import placeholders
from qualification.probes.observer.settings import DETERMINISTIC, MINIATURE, PLANTED
from qualification.probes.sandbox.policy import WRITE
from qualification.runs import schedule, shield
from qualification.runs.executor import Executor, OutOfTime
from qualification.runs.run import FIRST_HASHES, Run
from qualification.runs.sandbox import NoSandbox, Sandbox
from qualification.training import deriving, gpu_needs, leftovers, rules, withheld
from qualification.training.config import Config, on_interpreter, with_another_seed
from qualification.training.control import Control, kernels_may_differ
from qualification.training.evidence import evidence_of
from qualification.training.judge import judge
from qualification.training.pace import Pace
from qualification.training.starts import Starts

# How often the first run is started again, each time with more of what it could not write to.
MAX_RESTARTS = 3
# With fewer runs than this after the first, importing once for all of them saves nothing.
LEAST_FOR_WARM = 2
USUAL_RESUME_RUNS = 7
JUDGING_SHARE = 0.05
# Runs go side by side only if each is one process, on the CPU, with a model smaller than this.
SMALL_MODEL_BYTES = 200 << 20
# A run that has to go past `updates` may take so many seconds, updates, and records of one parameter in one update.
LONG_SECONDS, LONG_UPDATES, LONG_RECORDS = 15, 500, 40_000


def describe(config: Config, subject: Subject) -> list[str]:
    if not (config.command or config.reference):
        return ["nothing, since it has no command yet"]

    def line(argv: tuple[str, ...], python: str = "") -> str:
        return shlex.join(placeholders.fill_all(argv, {"python": python or subject.python, "out": "<work>/out"}))

    command, resume = config.commands(Path("<work>"))
    lines = [f"{name}, for {config.updates} updates: {line(command)}" for name in (CONTINUOUS, CONTROL)]
    lines += [f"{name}: {line(twin.command or command, twin.python)}" for name, twin in config.twins.items()]
    if config.resumes:
        lines.append(f"after some of its saves: {line(resume)}")
    if config.allow:
        lines.append(f"each of them may reach {', '.join(config.allow)}")
    if config.stand_in is True:
        lines.append("each of them on stand-ins for a GPU")
    if config.derive:
        lines.append("the twins and resumes that its framework allows, if it has one")
    return lines


def check_inputs(config: Config, base: Path) -> None:
    for twin in config.same:
        if twin.python:
            find_python(twin.python, base)


def collect(config: Config, session: Session, out: Recorder, in_campaign: bool = False) -> None:
    if not (config.command or config.reference):
        return out.record(SETUP_FILE, None)
    if config.reference:
        reference.stage(session.shared)
    try:
        sandbox = Sandbox(session, config.isolation, config.allow, config.env)
    except NoSandbox as reason:
        return out.write(shield.NO_SANDBOX_FILE, str(reason).encode())
    with contextlib.closing(sandbox):
        collector = _Collector(config, session, sandbox, out, in_campaign)
        try:
            with contextlib.closing(collector.starts):
                collector.collect()
        except OutOfTime:
            if not out.folder.has(SETUP_FILE):
                out.record(SETUP_FILE, Setup(sandbox.terms.means.layered))
            out.record(DEADLINE_FILE, config.deadline)


class _Collector:
    def __init__(self, config: Config, session: Session, sandbox: Sandbox, out: Recorder, in_campaign: bool) -> None:
        self.config, self.session, self.sandbox, self.out = config, session, sandbox, out
        self.command = config.commands(session.shared)[0]
        # Nothing is known yet of what a command of the user's needs.
        self.executor = Executor(session, out, config.timeout, alone=not config.reference)
        self.executor.stand_in = config.stand_in is True
        self.executor.lacks_gpu = not (in_campaign or gpu_needs.host_has_gpu())
        self.executor.reward = _as_module(config.reward or "")
        if config.deadline:
            self.executor.deadline = time.monotonic() + config.deadline
        self.pace = Pace(session.advance)
        self.executor.made = self.pace.made
        self.starts = Starts(self.executor, sandbox)
        self.histories = Histories()
        self.plants = bool(config.reward)
        """Every run adds planted rewards to the real ones."""
        # These four come from the first run.
        self.options = Options()
        self.affordable = 0
        self.program = ""
        """That of the processes which train."""
        self.patience: float | None = None
        """For a run that qualify has changed, and that may therefore hang."""
        self.deterministic = False
        """Every run asks torch for deterministic algorithms."""
        self._told: set[tuple[str, str]] = set()
        self._telling = threading.Lock()
        self._telling_due = 0.0

    def collect(self) -> None:
        journals = self._run_first()
        if self._may_want_a_gpu():
            self.session.say("the command stopped for want of a GPU; starting again on stand-ins")
            self.executor.stand_in = True
            journals = self._run_first()
        if self._needs_planted_rewards():
            self.session.say("all replies were paid alike; starting again with planted rewards")
            self.plants = True
            journals = self._run_first()
        self.options, self.affordable = journals.options, _affordable(journals)
        setup = self._record_setup()
        evidence = self._evidence()
        history = evidence.history
        self._tell_findings()
        if evidence.ending(CONTINUOUS).problem:
            return
        if _is_small(history):
            self.executor.alone = False
        if self.sandbox.runs_must_take_turns:
            self.executor.alone = True
        self.program = next((trainer.program for trainer in journals.trainers), "")
        seconds = (self.out.folder / CONTINUOUS).read(EXIT_FILE, Exit).seconds
        self.patience = 60 + 4 * seconds * max(setup.derived.updates / history.done, 1)
        expected = {run.name: run for run in registry.runs(evidence, assuming_control=True)}
        self._expect(expected)
        if len(expected) + setup.other_seed >= LEAST_FOR_WARM:
            saves = setup.derived.unbroken or any(run.hash_seed == FIRST_HASHES for run in expected.values())
            self.starts.go_warm(journals, for_saving=bool(saves))
        elif not self.starts.is_recalled:
            self.starts.close()
        self._run_control(expected[CONTROL], setup.tries_other_seeds)
        self._run_the_rest()

    @property
    def _first(self) -> Run:
        return Run(CONTINUOUS, self.command, self.config.updates, hash_seed=FIRST_HASHES, is_first=True)

    def _run_first(self) -> Journals:
        run = self._first
        for restarts in range(MAX_RESTARTS + 1):
            journals, earlier = self._try_first(may_recall=not restarts)
            if self.starts.is_recalled and (self.starts.sets_other_variables(journals) or not self._first_is_sound()):
                self.session.say("the warm start may have changed the first run; starting it again cold")
                journals, earlier = self._try_first(may_recall=False)
            if restarts == MAX_RESTARTS or not self._made_room():
                break
            self.session.say("the command could not write where it wanted to; starting again with more copied")
        was_sound, self.executor.hidden = self._first_is_sound(), earlier
        if earlier:
            self.session.say("an earlier run's checkpoints are there; starting again with them hidden")
            self._run_one(run)
            if was_sound and not self._first_is_sound():  # They were its inputs after all.
                self.executor.hidden = []
                self._run_one(run)
        return journals

    def _try_first(self, may_recall: bool) -> tuple[Journals, list[Path]]:
        """With the checkpoints that an earlier run has left."""
        run = self._completed(self._first)
        self.starts.begin(run, may_recall)
        with self.sandbox.workspace(keep_downloads=True) as workspace:
            history, journals = self.executor.in_sandbox(run, workspace, meanwhile=self.starts.follow)
            self.starts.note_own_code(journals, workspace)
            return journals, leftovers.find(workspace, journals, history, self.command)

    def _may_want_a_gpu(self) -> bool:
        if self.config.stand_in != "auto" or self.config.reference or not self.executor.lacks_gpu:
            return False
        return gpu_needs.may_explain(self._evidence().ending(CONTINUOUS), self.out.folder / CONTINUOUS)

    def _needs_planted_rewards(self) -> bool:
        evidence = self._evidence()
        told = [event for process in evidence.history.processes for event in process.more.get("pays", ())]
        return bool(told) and not any(event["planted"] or event["vary"] for event in told)

    def _made_room(self) -> bool:
        """Whether the sandbox stopped the first run at a write, and has been changed so that it may not do so again."""
        problem, first = self._evidence().ending(CONTINUOUS).problem, self.out.folder / CONTINUOUS
        record = shield.read(first)
        if not (problem and problem.rule == rules.WOULD_WRITE.id and record):
            return False
        refused = [refusal.target for refusal in record.refusals if refusal.kind == WRITE]
        if self.sandbox.make_room_for(refused, self.command):
            return True
        tail = exits.last_lines(first, withheld.TAIL_LINES)
        return bool(withheld.LAYER_TROUBLE.search(tail)) and self.sandbox.give_up_layers()

    def _record_setup(self, control_has_other_seeds: bool = False, started_cold: bool = False) -> Setup:
        config, evidence = self.config, self._evidence()
        setup = Setup(self.sandbox.terms.means.layered, list(map(str, self.executor.hidden)))
        is_exposed = bool(config.allow) or not self.sandbox.terms.means.enforce
        if not evidence.ending(CONTINUOUS).problem:
            setup = Setup(
                setup.layered,
                setup.hidden,
                chains=splits.choose(evidence.history, config.chains, config.updates) if config.resumes else [],
                other_seed=bool(config.derive and with_another_seed(self.command)),
                derived=deriving.plan(config, evidence.history),
                allows_noise=True,
                deterministic=self.deterministic,
                tries_other_seeds=unseeded.has_a_seed(evidence),
                control_has_other_seeds=control_has_other_seeds,
                started_cold=started_cold,
                has_ledger=True,
                has_principles=True,
                first_was_warm=self.starts.is_recalled,
                affordable=0 if is_exposed else self.affordable,
                is_exposed=is_exposed,
                search=None if is_exposed else deriving.search(config, evidence.history, self.options, self.affordable),
            )
        self.out.record(SETUP_FILE, setup)
        return setup

    def _run_control(self, run: Run, tries_other_seeds: bool) -> None:
        control, interpreters = Control(run, self.executor, self._run_one, self.patience), self.executor.warm
        evidence = control.settle(tries_other_seeds, stops_at_rounding=True)
        if self.starts.is_recalled and not repeatable.repeats(evidence):
            self.session.say("two runs differ; starting the first again cold")
            self.starts.forget()
            self._run_one(replace(self._first, cold=True))
            evidence = control.settle(tries_other_seeds, stops_at_rounding=True)
        if self.executor.warm and repeatable.repeats(evidence):
            self.starts.remember()
        if kernels_may_differ(evidence):
            self.session.say("two runs differ; starting again with torch's deterministic algorithms")
            self.deterministic, self.executor.warm = True, interpreters
            first = replace(self._first, cold=True)
            if self._run_one(first).ending(CONTINUOUS).problem:
                self.session.say("the command does not train with them; starting again without")
                self.deterministic = False
                self._run_one(first)
            control.settle(tries_other_seeds, stops_at_rounding=False)
        self._record_setup(control.has_other_seeds, started_cold=self.executor.warm is not interpreters)

    def _run_the_rest(self) -> None:
        """A check may ask for more once it has seen the runs that it asked for first."""
        done = {CONTINUOUS, CONTROL}
        while runs := [self._completed(run) for run in registry.runs(self._evidence()) if run.name not in done]:
            self._expect([run.name for run in runs])
            try:
                schedule.run_all(self.executor, runs, self.sandbox.workspace, self._tell_findings_if_due)
            except Cancelled:  # What the finished runs show is not to be lost.
                self._tell_findings()
                raise
            done.update(run.name for run in runs)
        self._tell_findings()

    def _expect(self, runs: Collection[str]) -> None:
        at_a_time = 1 if self.executor.alone else self.session.launcher.jobs
        self.pace.expect(runs, USUAL_RESUME_RUNS if DERIVED + UNBROKEN in runs else 0, at_a_time)

    def _run_one(self, run: Run) -> Evidence:
        with self.sandbox.workspace() as workspace:
            self.executor.in_sandbox(self._completed(run), workspace)
        return self._evidence()

    def _completed(self, run: Run) -> Run:
        """With what the plan says of every run, and with what a check cannot know from the evidence."""
        if run.env is None:
            run = replace(run, env=self.config.env)
        if self.config.miniature:
            run = replace(run, experiments=(*run.experiments, MINIATURE))
        if self.plants:
            run = replace(run, experiments=(*run.experiments, PLANTED))
        if self.deterministic:
            run = replace(run, experiments=(*run.experiments, DETERMINISTIC))
        if run.vary:
            run = replace(run, vary=replace(run.vary, program=self.program), timeout=self.patience)
        if (run.trial or run.may_hang) and self.patience:
            run = replace(run, timeout=self.patience * max(run.updates / self.config.updates, 1))
        if run.python:
            python = find_python(run.python, self.session.base)
            run = replace(run, python=python, argv=on_interpreter(run.argv, self.session.subject.python, python))
        return run

    def _evidence(self) -> Evidence:
        """A new one each time, since it remembers what it has read."""
        return evidence_of(self.config, self.out.folder, self.session.shared, self.histories)

    def _first_is_sound(self) -> bool:
        return not self._evidence().ending(CONTINUOUS).problem

    def _tell_findings_if_due(self) -> None:
        if time.monotonic() >= self._telling_due:
            self._tell_findings()

    def _tell_findings(self) -> None:
        """Each once. Judging gets a small share of the time, which it would otherwise take from the runs."""
        with self._telling:
            started = time.monotonic()
            for finding in judge(self.config, self.out.folder, self.histories).findings:
                if finding.verdict in (FAIL, WARN) and (finding.rule, finding.where) not in self._told:
                    self._told.add((finding.rule, finding.where))
                    self.session.found(finding)
                    self.session.say(f"found {finding.rule}: {finding.message}")
            self._telling_due = started + (time.monotonic() - started) / JUDGING_SHARE


def _as_module(function: str) -> str:
    """A plan may name the module by its file."""
    place, colon, name = function.partition(":")
    return place.removesuffix(".py").removeprefix("./").replace("/", ".") + colon + name


def _affordable(first: Journals) -> int:
    parameters = sum(len(rank.parameters) for rank in first.observed().ranks)
    return min(int(LONG_SECONDS / max(first.seconds_per_update, 1e-3)), LONG_UPDATES, LONG_RECORDS // (parameters or 1))


def _is_small(history: Observed) -> bool:
    rank, *others = history.ranks
    if others or history.driver or rank.rank is not None or rank.device != "cpu":
        return False
    return sum(parameter.bytes for parameter in rank.parameters) < SMALL_MODEL_BYTES
