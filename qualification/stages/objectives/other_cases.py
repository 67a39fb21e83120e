"""Cases for the value loss, the Gaussian loss, the KL estimators and the advantages."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from qualification.oracle import gaussian as densities
from qualification.stages.objectives import rows
from qualification.stages.objectives.cases import EQUAL_REWARDS, ORDER, SHIFT, Arrays, Case, CaseFinder, Ray, case

# A deviation of exactly zero that rounds to 1e-8, over an epsilon of 1e-6, gives an advantage of about this size.
_TEXTBOOK_RESIDUE = 0.25
_LARGE, _OVERFLOWS, _LONG = 1e4, 200.0, 2500


def _single(**values: float) -> Arrays:
    return {key: np.full((1, 1), value) for key, value in {**values, "mask": 1.0}.items()}


def _normal(*keys: str, mean: float = 0.0, spread: float = 0.5) -> rows.Draw:
    return lambda noise, samples, positions: {key: noise.normal(mean, spread, (samples, positions)) for key in keys}


def value(finder: CaseFinder) -> Iterator[Case]:
    reach = 3 * float(finder.settings["clip"])

    def at(target: float, moved: float) -> Arrays:
        return _single(values=0.4 + moved * reach, old_values=0.4, returns=0.4 + target * reach)

    yield case("one token, before any step", at(1.0, 0.0))
    for error in (-300.0, 300.0):
        yield case("one token with a very large error", _single(values=0.4, old_values=0.4, returns=error))
    for label, target in (("far above", 1.7), ("far below", -1.4), ("a little above", 0.5), ("a little below", -0.55)):
        yield from finder.along(
            Ray(f"one token whose return is {label} the old value", functools.partial(at, target), -2.03, 2)
        )
    yield from rows.batches(
        finder, _normal("values", "old_values", "returns"), edges=rows.under_mask(values=_LARGE, old_values=-_LARGE)
    )


def gaussian(finder: CaseFinder) -> Iterator[Case]:
    def batch(old: Arrays, moved: Arrays, levels: list[float], advantages: list[float]) -> Arrays:
        """`old` has the old means, and `noise` in deviations; `moved` has the `step` in deviations and the engine's `drift`."""
        steps = {"levels": np.array(levels), "next_levels": np.array(levels) - 0.2}
        sigma = densities.sigma(steps["levels"], steps["next_levels"], float(finder.settings["eta"]))
        samples = old["means"] + sigma[:, None] * old["noise"]
        return steps | {
            "means": old["means"] + sigma[:, None] * moved["step"],
            "old_means": old["means"],
            "samples": samples,
            "old_logprobs": densities.log_density(samples, old["means"], sigma) + moved["drift"],
            "advantages": np.array(advantages),
        }

    def single(advantage: float, way: float, level: float, size: float) -> Arrays:
        old = {"means": np.array([[[0.2, -0.1, 0.05]]]), "noise": np.array([[[1.0, -0.6, 0.8]]])}
        return batch(old, {"step": way * np.exp(size) * np.array([1.0, -1.0, 0.5]), "drift": 0.0}, [level], [advantage])

    def draw(noise: Generator) -> Arrays:
        old = {"means": noise.normal(0, 0.3, (3, 2, 4)), "noise": noise.normal(0, 1, (3, 2, 4))}
        step = noise.normal(0, 1, (3, 2, 4)) * noise.choice([1e-3, 0.2], (3, 2, 1))
        return batch(old, {"step": step, "drift": noise.normal(0, 0.05, (3, 2))}, [0.995, 0.5], [1.2, -0.8, 0.3])

    for level in (0.6, 1.0):
        for sign, advantage in (("positive", 1.3), ("negative", -0.7)):
            for direction, way in (("towards", 1.0), ("away from", -1.0)):
                label = f"one step from level {level:g} with a {sign} advantage: the mean moves {direction} the sample"
                yield from finder.along(Ray(label, functools.partial(single, advantage, way, level), -9, -0.5))
    yield (base := finder.drawn("three samples of two steps", draw))
    turned = {key: array if "levels" in key else array[[2, 0, 1]] for key, array in base.arrays.items()}
    yield case("the three samples, in another order", turned, invariance=ORDER)
    yield case("no advantage at all", base.arrays | {"advantages": np.zeros(3)}, invariance=EQUAL_REWARDS)


def estimator(finder: CaseFinder) -> Iterator[Case]:
    def at(gap: float) -> Arrays:
        return _single(logprobs=-0.5 + min(gap, 0), ref_logprobs=-0.5 - max(gap, 0))

    for gap in (0.3, -0.3, 0.0):
        yield case(f"one token with a log-ratio of {gap:g}", at(gap))
    yield from finder.along(Ray("one token whose log-ratio moves", at, -14, 14))
    if finder.settings.get("clamp"):
        yield case("one token whose log-ratio is beyond what float32 can exponentiate", at(-_OVERFLOWS))
    # Nothing trains the policy on padding, so it drifts from the reference there without bound.
    edges = rows.under_mask(logprobs=[0, -_OVERFLOWS] * 2 + [0], ref_logprobs=[-_OVERFLOWS, 0] * 2 + [-_OVERFLOWS])
    yield from rows.batches(finder, _normal("logprobs", "ref_logprobs", mean=-2.5), edges=edges)


def gae(finder: CaseFinder) -> Iterator[Case]:
    def draw(noise: Generator, samples: int, positions: int) -> Arrays:
        return {"rewards": noise.normal(0.5, 1, samples), "values": noise.normal(0, 0.5, (samples, positions))}

    yield case("one token", _single(values=0.25) | {"rewards": np.ones(1), "lengths": np.ones(1)})
    for reward in (-300.0, 300.0):
        yield case("a very large reward", _single(values=0.25) | {"rewards": np.full(1, reward), "lengths": np.ones(1)})
    masked_end = {"values": np.array([[0.2, -0.1, 0.4]]), "mask": np.array([[1.0, 1.0, 0.0]]), "lengths": np.full(1, 3)}
    if not finder.settings["skip_masked"]:  # Trainers that skip do not agree on who gets the reward then.
        yield case("a response whose last token is masked", masked_end | {"rewards": np.ones(1)}, aside=True)
    yield from rows.batches(finder, draw, with_lengths=True, edges=rows.under_mask(values=_LARGE))
    long = {"mask": np.ones((1, _LONG)), "lengths": np.full(1, _LONG), "rewards": np.ones(1)}
    values = np.random.default_rng(0).integers(-2, 3, (1, _LONG)) / 4
    yield case("a response so long that powers of the discount underflow", long | {"values": values})


def whiten(finder: CaseFinder) -> Iterator[Case]:
    yield from rows.batches(
        finder, _normal("advantages", mean=0.2, spread=1), empty=False, edges=rows.under_mask(advantages=_LARGE)
    )
    yield case("one outlier among 128", {"advantages": 300 * np.eye(1, 128), "mask": np.ones((1, 128))})
    mask = np.ones((1, 3))
    yield case(
        "advantages so small that the epsilon counts", {"advantages": np.array([[1e-4, -2e-4, 3e-4]]), "mask": mask}
    )
    yield case("one unmasked token", {"advantages": np.array([[0.5, 0.0]]), "mask": np.array([[1.0, 0.0]])})
    yield case("equal advantages", {"advantages": 0.5 * mask, "mask": mask}, invariance=EQUAL_REWARDS)


def group(finder: CaseFinder) -> Iterator[Case]:
    two = np.array([[1, 0.5, 0, 0], [0.25, 2, 0.75, 1.5]])
    for label, rewards in {
        "a group of two": [[0, 1]],
        "a group with one winner": [[0, 0, 0, 1]],
        "a group of mixed rewards": two[:1],
        "rewards so close that the epsilon counts": [[0, 2**-13, 2**-12, -(2**-13)]],
        "large rewards of both signs": [[-300, 40, -2, 125]],
        "one winner among 128": [[0] * 127 + [1]],
        "two groups": two,
        "a group of equal rewards beside another": [[0.5] * 4, [1, 0, 0, 1]],
    }.items():
        yield case(label, {"rewards": np.array(rewards)})
    yield case("the two groups, with 8 added to one", {"rewards": two + np.array([[8], [0]])}, invariance=SHIFT)
    yield case("the two groups, in another order", {"rewards": two[::-1, [2, 0, 3, 1]]}, invariance=ORDER)
    yield case("a group of equal rewards", {"rewards": np.full((1, 4), 0.75)}, invariance=EQUAL_REWARDS)
    for reward in (0.35, 0.1, 0.7):
        for label, rewards in (("seven", [reward] * 7), ("seven, beside one other,", [*[reward] * 7, 1.0])):
            label = f"{label} equal rewards of {reward}, whose float32 mean is not exact"
            yield case(label, {"rewards": np.array([rewards])}, residue=_TEXTBOOK_RESIDUE)
