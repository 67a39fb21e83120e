"""A model that is trained in evaluation mode."""

from qualification.checks.check import Check, Evidence, Result
from qualification.core.catalogue import Rule
from qualification.core.findings import WARN
from qualification.io.messages import count, some

EVALUATION_MODE = Rule(
    "training.evaluation-mode",
    (WARN,),
    "A model with dropout or batch normalisation is trained in evaluation mode.",
    "Call `model.train()` after loading it and after each evaluation. If dropout is meant to be off, set its rate to 0.",
    why="Dropout does nothing and batch statistics are never updated, so the run trains otherwise than its settings say.",
)


def judge(evidence: Evidence) -> Result:
    history = evidence.history
    # A policy is rightly trained without dropout, so that it scores its draws as it made them.
    if "switched_off" not in history.ranks[0].updates[0].more or evidence.trains_on_draws:
        return Result()
    findings = []
    for rank in history.ranks:
        layers = [
            sorted({kind for step in update.steps for kind in step.get("switched_off", ())}) for update in rank.updates
        ]
        if affected := [number for number, kinds in enumerate(layers, 1) if kinds]:
            message = (
                f"{len(affected)} of {count(len(layers), 'update')}{rank.label} train the model in evaluation mode, from "
                f"update {affected[0]} on, with its {some(layers[affected[0] - 1])} switched off"
            )
            findings.append(EVALUATION_MODE("model", message))
            break
    return Result(f"the mode of what is trained in {count(history.done, 'update')}", findings)


CHECK = Check("training mode", (EVALUATION_MODE,), judge)
