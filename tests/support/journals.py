"""Written files of events, as observed processes leave them, and what the checks make of them once they are stored."""

import itertools
import json

import msgspec

from qualification.checks import registry
from qualification.core.folder import Folder, Recorder
from qualification.core.redactor import Redactor
from qualification.history import stored
from qualification.history.journals import Journals
from support.written import evidence, measure, trainer

WORDS, PAD, STOP = 1000, 0, 1


class WrittenRun:
    def __init__(self, folder):
        self.folder, self.clock, self.has_drawn = folder, itertools.count(1000), False
        (folder / "events").mkdir()

    def process(self, parent=None, rank=None, world=1):
        return WrittenProcess(self, parent, rank, world)

    def history(self):
        stored.write(Recorder(Folder(self.folder), Redactor()), Journals(self.folder / "events").observed())
        return stored.read(Folder(self.folder))

    def results(self):
        return registry.results(evidence(self.history()))

    def trouble(self):
        findings = (finding for result in self.results().values() for finding in result.findings)
        return {finding.rule.removeprefix("training."): finding.verdict for finding in findings}


class WrittenProcess:
    def __init__(self, run, parent, rank, world):
        self.run, self.pid, self.steps, self.last_step = run, next(run.clock), 0, 0
        self.identity = {"rank": rank, "world": world, "part": None if rank is None else "", "device": "cpu"}
        self.write("process", warm=False, pid=self.pid, parent=parent.pid if parent else 1, rank=rank)

    def write(self, event, **fields):
        with (self.run.folder / f"events/{self.pid}-{self.pid}.jsonl").open("a") as file:
            file.write(json.dumps({"event": event, **msgspec.to_builtins(fields)}) + "\n")

    def step(self, **more):
        healthy = trainer(self.steps + 1, self.steps, rank=self.identity["rank"])
        if not self.steps:
            self.write("parameters", parameters=list(map(msgspec.structs.asdict, healthy.parameters)))
        more["follows_draws"] = self.run.has_drawn
        self.write("step", **msgspec.to_builtins(healthy.updates[0]) | more, joins=False, process=self.identity)
        self.steps, self.last_step = self.steps + 1, next(self.run.clock)

    def sample(self, prompt, reply, steps=0, discards=False, padding=0, declared=(), weights=None, **measures):
        """With the weights that a trainer has after so many steps. With `discards`, the last draw is thrown away."""
        weights = weights or [measure(steps + 1, place)[0] for place in (0, 1)]
        rows = {"rows": [[PAD] * padding + prompt], "padding": [padding], "declared_stops": declared}
        self.rollout = next(self.run.clock)
        self.run.has_drawn = True
        self.write(
            "rollout",
            number=self.rollout,
            sampler=0,
            time=next(self.run.clock),
            width=WORDS,
            precision=0,
            weights=weights,
            **rows,
        )
        for token in reply:
            self.draw(token, **measures)
        if discards:
            self.write("discarded", rollout=self.rollout, rows=[0], filler=PAD)

    def draw(self, token, raw=-1.0, sharpness=1.0, cut=0.0, processing=0.0, stream=""):
        measures = [[raw, sharpness, cut, processing]]
        drawn = {"rows": [0], "tokens": [token], "measures": measures, "stream": stream}
        self.write("drew", rollout=self.rollout, time=next(self.run.clock), **drawn)

    def train(self, tokens, marks, logprob=-1.0, outputs=WORDS, masked=True, samplers=()):
        """`marks` are those of the last tokens, or None if the gradient of the scores is not seen."""
        rows = []
        if marks is not None:
            logprobs = [logprob] * len(marks.replace(".", ""))
            rows.append({"tokens": tokens, "marks": marks.rjust(len(tokens), "."), "logprobs": logprobs})
        times = {"began": next(self.run.clock), "ended": next(self.run.clock), "last_step": self.last_step}
        self.write(
            "trained_tokens",
            **times,
            vocabulary=WORDS,
            outputs=outputs,
            masked=masked,
            has_gradients=bool(rows),
            samplers=samplers,
            rows=rows,
        )
