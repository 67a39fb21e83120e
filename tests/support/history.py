"""Short written histories of a resume check, which the judge reads as it would a real one's records."""

import json

import msgspec

from qualification.checkpoints.flatten import flatten
from qualification.checkpoints.summary import summarise_all
from qualification.core.command import Exit
from qualification.core.folder import Folder, Recorder
from qualification.core.redactor import Redactor
from qualification.io import tables
from qualification.resume.config import Config
from qualification.resume.judge import judge
from qualification.resume.records import DyeRecord, PhaseRecord, Snapshot, Start

TRAIN = ["train", "--out", "{out}", "--stop", "{stop}"]


def weights(step, dyed=False):
    return {"model": {"w": [0.5 * step + index + 0.01 * dyed for index in range(6)]}}


class History:
    """A healthy trainer, split after 2 of 3 updates. `state(step, resumed)` adds to what it saves."""

    def __init__(self, folder, state=lambda step, resumed: {}, **keys):
        plan = {"train": TRAIN, "resume": [*TRAIN, "--resume"], "checkpoint": "{out}/{step}", **keys}
        self.config, self.state = tables.convert(plan, Config), state
        self.out = Recorder(Folder(folder), Redactor())
        self.out.record("start.json", Start(warm=False))
        for place in ("continuous/0-3", "control/0-3", "split-2/0-2", "split-2/2-3", "split-2/2-3-dye"):
            self.phase(place)
        self.out.record("split-2/2-3-dye/dye.json", DyeRecord(["dyed"], 1))

    def phase(self, place, span=None, dyed=None, events=()):
        start, stop = span or map(int, place.split("/")[1].split("-")[:2])
        out, steps = self.out / place, list(range(start + 1, stop + 1))
        values = {
            "out": "/work/arm",
            "stop": stop,
            "ranks": (self.config.resume_ranks if start else 0) or self.config.ranks,
        }
        argv = [word.format(**values) for word in (self.config.resume if start else self.config.train)]
        out.record("exit.json", Exit(tuple(argv), "/work", 0, 1.0, 60))
        out.record("phase.json", PhaseRecord("/work/arm", "1", steps))
        out.write("output.log", b"")
        out.write("trace.jsonl", "".join(json.dumps(event) + "\n" for event in events).encode())
        for step in steps:
            saved = weights(step, "dye" in place if dyed is None else dyed) | self.state(step, bool(start))
            out.record(f"snapshot-{step}.json", Snapshot(summarise_all(flatten(saved, 10_000)), []))

    def judged(self):
        return judge(self.config, self.out.folder)

    def trouble(self):
        return {finding.rule: finding.verdict for finding in self.judged().findings if finding.verdict != "pass"}

    def only(self, rule):
        (finding,) = [finding for finding in self.judged().findings if finding.rule == rule]
        return msgspec.structs.asdict(finding)
