"""The sizes of the changes that tokens are given. They come in an order in which any first few already say much."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple


class Rung(NamedTuple):
    shift: float
    """Of the token's log-probability."""
    stir: float = 0.0
    gain: float = 0.0
    """Of its probability, in place of a shift. These tell a gate on the probability from a clip of the ratio."""

    def for_token(self, logprob: float) -> "Rung":
        chance = math.exp(logprob) + self.gain
        return Rung(math.log(chance) - logprob) if self.gain and chance > 0.01 else self


# Either side of the edges that are common, and then between all hundredths.
_USUAL = (0.196, 0.204, 0.276, 0.284, 0.096, 0.104, 0.296, 0.304, 0.146, 0.154, 0.246, 0.254)
_HUNDREDTHS = tuple(0.005 + 0.01 * (step * 19 % 50) for step in range(50))
_FAR = (2.0, 1.6, 3.3, 2.6, 5.5, 1.3, 2.9, 8.0, 11.0)
_GAINS = (0.145, 0.205, 0.275, 0.4, 0.155, 0.195, 0.285, 0.095, 0.55, 0.105, 0.33, 0.24)
_STIRS = (1.2, 0.12, 0.17, 0.5, 0.3, 0.8, 0.14, 0.15, 0.06, 0.22, 0.4, 0.09)

SCORER_SHIFTS = (2.0, 0.15, 1.0, 2.3, 0.5)
"""A small coefficient of the KL shows in bfloat16 only after a large change."""
LAG_RATIOS = (1.5, 2.7, 1.2, 6.0, 1.8, 4.0, 12.0, 2.2)


def of_ratio(sign: float) -> Iterator[Rung]:
    """For the tokens that are pushed up, or down. Most move the way that they are pushed, which is where a clip acts."""
    near = (math.log1p(sign * distance) for distance in itertools.cycle((*_USUAL, *_HUNDREDTHS)))
    far, stirs = itertools.cycle(_FAR), itertools.cycle(_STIRS)
    inward, gains = itertools.cycle(_FAR), itertools.cycle(_GAINS)
    while True:
        yield from (Rung(next(near)) for _ in range(4))
        yield Rung(sign * math.log(next(far)))
        yield Rung(sign * math.log(next(far)), gain=sign * next(gains))
        yield Rung(sign * 0.03, next(stirs))
        yield Rung(-sign * math.log(next(inward)))
