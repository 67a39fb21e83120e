"""Finds the rule by which tokens that have moved too far lose their weight, and its edges."""

import math
from dataclasses import dataclass, replace

import numpy as np

from qualification.checks.objective.responses import Responses
from qualification.oracle import policy
from qualification.oracle.common import Flags, Floats, floats

CLIP, TOTAL_VARIATION, BINARY_KL, CATEGORICAL_KL = "ppo", "dppo-tv", "dppo-kl", "flow-dppo"


@dataclass(frozen=True)
class Edge:
    """It lies above the furthest token that kept its weight, and not above the nearest that lost it."""

    low: float
    high: float = math.inf

    @property
    def value(self) -> float:
        """The roundest number between the two."""
        if math.isinf(self.high):
            return self.high
        middle = (self.low + self.high) / 2
        rounded = (float(f"{middle:.{digits}g}") for digits in (1, 2, 3))
        return next((value for value in rounded if self.low <= value <= self.high), middle)

    def admits(self, value: float, slack: float = 0.0) -> bool:
        return self.low * 0.999 - slack <= value <= self.high * 1.001 + slack

    def __str__(self) -> str:
        if math.isinf(self.high):
            return f"none up to {self.low:.2g}"
        if self.high - self.low > max(0.15 * self.high, 0.011 if self.high > 0.09 else 0):
            return f"{self.low:.2g} to {self.high:.2g}"
        return f"{self.value:.3g}"


@dataclass(frozen=True)
class Gate:
    definition: str
    below: Edge
    above: Edge
    errors: int
    """The tokens that lie on the wrong side."""
    rivals: tuple[str, ...] = ()
    """The definitions that fit as well, where few tokens lost their weight."""


def edge(distances: Floats, is_lost: Flags, slack: float = 0.0) -> tuple[Edge, int]:
    cuts = np.concatenate([[0.0], np.unique(distances)])
    lost, kept = np.sort(distances[is_lost]), np.sort(distances[~is_lost])

    def wrong(margin: float) -> Floats:
        return floats(
            np.searchsorted(lost, cuts - margin, "right") + len(kept) - np.searchsorted(kept, cuts + margin, "right")
        )

    errors, exact = wrong(slack), wrong(0.0)
    cut = float(cuts[int(np.argmin(exact))])
    return Edge(cut, float(distances[is_lost & (distances > cut)].min(initial=math.inf))), int(min(errors))


def _distances(tokens: Responses, anchors: Floats) -> dict[str, Floats]:
    new = tokens.logprobs + tokens.shifts
    return {
        CLIP: np.abs(np.expm1(new - anchors)),
        CATEGORICAL_KL: tokens.divergences,
        BINARY_KL: policy.binary_kl(anchors, new),
        TOTAL_VARIATION: policy.binary_tv(anchors, new),
    }


def best(outward: Responses, is_lost: Flags, slack: float) -> Gate:
    """For tokens that moved the way that they are pushed. The old scores may be the trainer's or the sampler's."""
    gates = []
    for anchors in (outward.logprobs, outward.drawn):
        for definition, distances in _distances(outward, anchors).items():
            if definition == CATEGORICAL_KL:
                both, errors = edge(distances, is_lost)
                gates.append(Gate(definition, both, both, errors))
                continue
            sides = (outward.signs == sign for sign in (-1, 1))
            of_clip = slack if definition == CLIP else 0.0
            (below, low), (above, high) = (edge(distances[side], is_lost[side], of_clip) for side in sides)
            gates.append(Gate(definition, below, above, low + high))
    fewest = min(gate.errors for gate in gates)
    fitting = [gate for gate in gates if gate.errors == fewest]
    # A clip that lets a token's probability double is less likely than a gate that fits as well.
    likeliest = min(fitting, key=lambda gate: gate.definition == CLIP and gate.above.low > 1)
    return replace(likeliest, rivals=tuple(sorted({gate.definition for gate in fitting} - {likeliest.definition})))


def _logits(tokens: Responses, logprobs: Floats, divergences: Floats) -> Floats:
    """Three words stand for the vocabulary: the token, and two halves of the rest, which differ by what is left of the KL."""
    chances = np.exp(logprobs)
    split = np.sqrt(-np.expm1(-2 * np.maximum(divergences, 0) / (1 - np.exp(tokens.logprobs))))
    rest = (1 - chances) / 2
    words = np.stack([chances, rest * (1 + split), rest * (1 - split)], -1)
    return floats(np.log(np.maximum(words, 1e-300))[:, None])


def oracle_factors(tokens: Responses, definition: str, parameters: dict[str, float]) -> Floats:
    """The factors that the oracle of this definition gives to the same moves."""
    new = tokens.logprobs + tokens.shifts
    batch = {
        "logits": _logits(tokens, new, tokens.divergences - policy.binary_kl(tokens.logprobs, new)),
        "old_logits": _logits(tokens, tokens.logprobs, np.zeros(len(tokens))),
        "rollout_logprobs": tokens.logprobs[:, None],
        "tokens": np.zeros((len(tokens), 1), dtype=np.int64),
        "mask": np.ones((len(tokens), 1)),
        "advantages": tokens.signs[:, None],
        "temperature": 1.0,
    }
    gradient = policy.ORACLES[definition](batch, reduction="sum", **parameters).gradient
    assert gradient is not None
    factors: Floats = -gradient[:, 0, 0] / (1 - np.exp(new)) * tokens.signs
    return factors
