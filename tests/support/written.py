"""Short written histories of observed runs, for the checks of training."""

import base64
import struct

from qualification.checks.check import Ending, Evidence, Request
from qualification.checks.layout import Setup
from qualification.core import rules
from qualification.history.records import Batch, Epoch, Observed, Parameter, Process, Role, Update
from qualification.history.sketches import values_of


def measure(*values):
    """The digest and the sketch of a tensor."""
    return repr([float(value) for value in values]), base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()


def parameter(name, kin=""):
    return Parameter(name, 0, [2], "float32", 8, kin, False, False, True)


def trainer(stop=4, start=0, names=("body", "head"), **identity):
    """A healthy process, whose parameters all get a gradient and move in each update."""
    places = range(len(names))

    def update(step):
        return Update(
            weights={place: measure(step + 1, place)[0] for place in places},
            optimizer={str(place): f"moments {step}" for place in places},
            schedule=[{"lr": 0.1}],
            batch=[f"rows {step} of rank {identity.get('rank')}"],
            gradient={place: measure(1, step + place) for place in places},
            after={place: measure(step + 2, place) for place in places},
            rates=dict.fromkeys(places, 0.1),
            called=list(places),
            first=[0],
            precision=2.0**-23,
            backwards=1,
        )

    updates = [update(step) for step in range(start, stop)]
    return Process([Role.TRAINER], device="cpu", parameters=list(map(parameter, names)), updates=updates, **identity)


def scaled(process, factor):
    for update in process.updates:
        for place, (_, sketch) in update.gradient.items():
            update.gradient[place] = measure(*(factor * value for value in values_of(sketch)))
    return process


def epoch(indices, size, start=0, batch=4):
    """A whole pass of a loader that shuffles, with one update for each batch."""
    parts = [indices[at : at + batch] for at in range(0, len(indices), batch)]
    batches = [Batch(start + n, part, list(map(str, part)), [str(part)]) for n, part in enumerate(parts)]
    return Epoch("RandomSampler", size, 0, True, False, False, batches, start + len(parts))


def history(*processes, stopped=True, **more):
    return Observed(processes=list(processes), stopped=stopped, **more)


def evidence(first, others=(), setup=None, **request):
    """Unless `others` says otherwise, the control equals the first run."""
    runs = {"continuous": first, "control": first, **dict(others)}

    def read_ending(name, may_idle):
        if runs.get(name) is None:
            return Ending(history(), rules.NOT_RUN.of("training")(name, "there is no record of it"))
        return Ending(runs[name])

    return Evidence(Request(("train",), first.done, **request), lambda: setup or Setup(True), read_ending)


def trouble(result):
    return {finding.rule.removeprefix("training."): finding.verdict for finding in result.findings}


def said(result):
    return " ".join(finding.message for finding in result.findings)
