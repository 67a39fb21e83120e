"""Cases for the losses over logits. The simplest come first, and each of those adds one thing."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from qualification.oracle.common import Floats
from qualification.stages.objectives import rows
from qualification.stages.objectives.cases import EQUAL_REWARDS, Arrays, Case, CaseFinder, Ray, case

VOCABULARY, TOKEN, TEMPERATURE = 5, 2, 0.7
_OTHERS, _SPREAD = np.array([0.3, -0.5, 0.9, 0.0]), np.array([1.0, 0.4, -1.0, -0.2])
# A larger vocabulary, of which only the less likely half moves.
_HEAD, _TAIL = np.repeat([1.0, 0.0], 32), np.concatenate([np.zeros(32), np.tile([0.3, -1.0], 16)])
_UNDERFLOWS = 150.0
_SIGNS = {"positive": 1.3, "negative": -0.7}


def _log_softmax(logits: Floats) -> Floats:
    return np.asarray(logits - np.logaddexp.reduce(logits, -1, keepdims=True))


def _token(
    advantage: float,
    old: float = 0.3,
    move: float = 0,
    drift: float = 0,
    spread: float = 0,
    temperature: float = TEMPERATURE,
    wide: bool = False,
) -> Arrays:
    """One token of probability `old` under pi_0.

    Under pi its log-odds have risen by `move` and the other tokens have moved by `spread`. `drift` is log(pi_0 / mu).
    """

    def logits(move: float, spread: float) -> Floats:
        scores = np.insert(
            _log_softmax(_HEAD + spread * _TAIL if wide else _OTHERS + spread * _SPREAD),
            TOKEN,
            np.log(old / (1 - old)) + move,
        )
        return np.asarray(temperature * scores + 0.5)[None, None]

    return {
        "logits": logits(move, spread),
        "old_logits": logits(0, 0),
        "rollout_logprobs": np.full((1, 1), np.log(old) - drift),
        "tokens": np.full((1, 1), TOKEN),
        "mask": np.ones((1, 1)),
        "advantages": np.full((1, 1), advantage),
        "temperature": temperature,
    }


def _rays(sign: str, advantage: float) -> Iterator[Ray]:
    token = functools.partial(_token, advantage)
    for label, at, low, high in (
        ("the policy moves", lambda t: token(move=t, drift=0.08), -4.1, 4),
        ("a likely token's probability moves", lambda t: token(0.9, move=t, drift=0.03), -12, 3),
        ("a rare token's probability moves", lambda t: token(1e-5, move=t, drift=-0.05), -5, 14),
        ("the engine drifts from the old policy", lambda t: token(0.04, move=0.06, drift=t), -3, 5),
        ("the engine drifts, and the policy moved far", lambda t: token(0.04, move=advantage, drift=t), -3, 5),
        ("the other tokens move, and the ratio is above 1", lambda t: token(move=0.03, spread=t), 0, 5),
        ("the other tokens move, and the ratio is below 1", lambda t: token(move=-0.03, spread=t), 0, 5),
        (
            "the tail of a larger vocabulary moves",
            lambda t: token(move=0.03 * np.sign(advantage), spread=t, wide=True),
            0,
            3,
        ),
        ("the other tokens moved far, and the ratio crosses 1", lambda t: token(move=t, spread=3), -0.1, 0.11),
    ):
        yield Ray(f"one token with a {sign} advantage: {label}", at, low, high)


def _draw(noise: Generator, samples: int, positions: int, per_sample: bool = False, drift: float = 0.45) -> Arrays:
    old = noise.normal(0, 0.8, (samples, positions, VOCABULARY))
    tokens = noise.integers(VOCABULARY, size=(samples, positions))
    scored = np.take_along_axis(_log_softmax(old / TEMPERATURE), tokens[..., None], -1)[..., 0]
    return {
        "logits": old + noise.normal(0, 1, old.shape) * noise.choice([0.04, 0.15, 0.6], (samples, positions, 1)),
        "old_logits": old,
        "rollout_logprobs": np.minimum(scored + noise.normal(0, drift, scored.shape), -0.01),
        "tokens": tokens,
        "advantages": noise.normal(0, 1.5, (samples, 1 if per_sample else positions)) * np.ones(positions),
        "temperature": TEMPERATURE,
    }


def _one_stray_token(advantage: float, drift: float) -> Arrays:
    """Among enough others that a mask on the sequence's mean error does not hide it."""
    tokens = [_token(advantage, 0.04, 0.05, drift if position == 3 else 0.02) for position in range(24)]
    return {
        key: np.concatenate([t[key] for t in tokens], 1) if np.ndim(value) else value
        for key, value in tokens[0].items()
    }


def _edges(advantage: float) -> Iterator[tuple[str, Arrays]]:
    """Where a softmax that is not taken in logarithms, or not from the largest logit, breaks."""
    plain = _token(advantage, move=0.1, temperature=1.0)

    def moved(by: Floats | float) -> Arrays:
        return plain | {key: plain[key] + by for key in ("logits", "old_logits")}

    yield "one token among logits of about 100", moved(100.0)
    yield "one token beside another that is ruled out", moved(-1e4 * np.eye(VOCABULARY)[0])
    # As after a ban on a word, top-k, or padding of the vocabulary. Zero times its logarithm is NaN.
    yield "one token beside another that is masked with -inf", moved(np.where(np.eye(VOCABULARY)[0], -np.inf, 0))
    yield "one token whose probability has underflowed", _token(advantage, move=-_UNDERFLOWS, temperature=1.0)


def _padding(base: Arrays) -> Arrays:
    """The padding token is one that the model has learnt never to write, and the engine's score for it is 0."""
    unlikely = -_UNDERFLOWS * np.eye(VOCABULARY)[0]
    return {key: np.where(base["mask"][..., None] > 0, base[key], unlikely) for key in ("logits", "old_logits")}


def policy(finder: CaseFinder) -> Iterator[Case]:
    ladder: dict[str, dict[str, float]] = {
        "before any step, at temperature 1": {"temperature": 1.0},
        "after a small step, at temperature 1": {"move": 0.1, "temperature": 1.0},
        f"after a small step, at temperature {TEMPERATURE}": {"move": 0.1},
        "whose engine and old policy differ": {"move": 0.1, "drift": 0.05},
    }
    simple = (
        case(f"one token with a {sign} advantage, {label}", _token(advantage, wide=False, **settings))
        for label, settings in ladder.items()
        for sign, advantage in _SIGNS.items()
    )
    yield from filter(finder.is_clear, simple)
    for sign, advantage in _SIGNS.items():
        for ray in _rays(sign, advantage):
            yield from finder.along(ray)
    draw = functools.partial(_draw, per_sample=finder.definition.per_sample)
    yield from rows.batches(finder, draw, ("advantages",) if finder.definition.per_sample else (), edges=_padding)
    yield from filter(finder.is_clear, (case(*edge) for advantage in _SIGNS.values() for edge in _edges(advantage)))
    large = (
        case(f"one token with a very large {sign} advantage", _token(200 * a, move=0.05)) for sign, a in _SIGNS.items()
    )
    yield from filter(finder.is_clear, large)
    for drift in (-2.5, 2.5):
        yield case("one sample with a single token far from the engine's", _one_stray_token(1.3, drift))
    mixed = rows.masked(draw(np.random.default_rng(0), 3, 2), ("11", "11", "10"), ("advantages",))
    mixed["rollout_logprobs"][0] -= 2
    yield from filter(finder.is_clear, [case("three samples, one of them far from the engine's", mixed)])
    yield case("no advantage at all", mixed | {"advantages": np.zeros((3, 2))}, invariance=EQUAL_REWARDS)


def categorical(finder: CaseFinder) -> Iterator[Case]:
    def distributions_of(arrays: Arrays) -> Arrays:
        return {key: value for key, value in arrays.items() if key in ("logits", "old_logits", "mask", "temperature")}

    yield case("one position with equal distributions", distributions_of(_token(0, temperature=1.0)))
    yield case("one position, at temperature 1", distributions_of(_token(0, move=1, spread=1, temperature=1.0)))
    yield case(f"one position, at temperature {TEMPERATURE}", distributions_of(_token(0, move=1, spread=1)))
    yield case("one position with distributions far apart", distributions_of(_token(0, 1e-5, move=15, spread=5)))
    yield case("a larger vocabulary, whose tail moved", distributions_of(_token(0, spread=2, wide=True)))
    yield from rows.batches(finder, lambda *shape: distributions_of(_draw(*shape)), edges=_padding)
    yield from (case(label, distributions_of(arrays)) for label, arrays in _edges(0))
