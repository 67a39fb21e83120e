"""Whether a score that is trained to predict a token can see that token."""

from qualification.checks.check import Check, Evidence, Result, inapplicable, skipped
from qualification.checks.principles import run
from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL
from qualification.io.messages import count

SEES_FUTURE = Rule(
    "training.sees-future",
    (FAIL,),
    "A score that is trained to predict a token depends on that token, or on a later one.",
    "Make every layer that mixes positions causal: the attention's mask, a convolution's padding, any pooling or norm.",
    why="The model learns to read the answer, so its loss is excellent and it cannot generate.",
)

# Most causal layers give later tokens exactly zero. One that works by a Fourier transform gives them its rounding.
LEAST_SHARE = 2e-5


def judge(evidence: Evidence) -> Result:
    placed = [(found, found.targets) for found in run.predictions(evidence) if found.targets]
    predicting = [found for found, targets in placed if targets.followed and targets.next >= 0.9 * targets.followed]
    if not predicting:
        return Result()
    reaches = [reach for found in predicting for reach in found.reaches if reach.to_next]
    if not reaches:
        return skipped("Causality was not checked: the model is split among ranks, or allows only one backward pass.")
    covered = f"what {count(len(reaches), 'score')} of the next token depend on"
    if leaks := [reach.later_without_codes for reach in reaches if reach.later_without_codes > LEAST_SHARE]:
        message = (
            f"{len(leaks)} of {count(len(reaches), 'score')} that predict the next token depend on it or a later one"
        )
        actual = f"up to {max(leaks):.2g} of a score's gradient falls on later tokens"
        return Result(covered, [SEES_FUTURE("scores", message, actual=actual)])
    if any(reach.later > LEAST_SHARE for reach in reaches):
        return inapplicable(
            "Causality was not judged: the scores see later tokens through one vector for each row, as an autoencoder's do."
        )
    return Result(covered)


CHECK = Check("causality", (SEES_FUTURE,), judge, run.runs, needs_sound_run=True)
