"""Holds what the miniature computed, in every way it can be run, against the oracle."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qualification.core.catalogue import Rule
from qualification.core.findings import Finding
from qualification.io.messages import count, some
from qualification.stages.model import miniature, oracle, rules
from qualification.stages.model.oracle import Floats
from qualification.stages.model.records import Converted, Numbers, Pass, Variants

TOLERANCE = 2e-4
"""Of the largest value. Rounding in float32 stays below a tenth of this."""
_STEP = 1e-6
# What a module may have got wrong, as the config under which it would be right.
_MISREADINGS: dict[str, dict[str, Any]] = {
    "runs one loop only": {"num_loops": 1},
    "rotates with a theta of 10,000": {"rope_theta": 10000, "rope_parameters": None},
    "normalises with an epsilon of 1e-5": {"rms_norm_eps": 1e-5},
    "normalises with an epsilon of 1e-6": {"rms_norm_eps": 1e-6},
    "never applies the final norm": {"skip_loop_final_norm": True},
}


def gap(expected: Floats, actual: Numbers) -> float:
    """As a share of the largest expected value."""
    found = np.array(actual, np.float64)
    if found.size != expected.size or not np.isfinite(found).all():
        return math.inf
    return float(np.abs(found - expected.ravel()).max() / np.abs(expected).max())


def differs(
    rule: Rule, where: str, message: str, expected: Floats, actual: Numbers, hint: str = ""
) -> Iterator[Finding]:
    if (size := gap(expected, actual)) > TOLERANCE:
        found = f"a gap of {size:.2g} of the largest value" if math.isfinite(size) else "another shape, or not finite"
        yield rule(where, message, expected=f"at most {TOLERANCE:g}", actual=found, hint=hint)


@dataclass(frozen=True)
class Truth:
    small: Mapping[str, Any]
    role: str

    @functools.cached_property
    def weights(self) -> dict[str, Floats]:
        return miniature.weights(self.small, self.role)

    @property
    def noun(self) -> str:
        return "logits" if self.role == "actor" else "values"

    def outputs(self, tokens: list[int] = miniature.TOKENS, **misread: Any) -> Floats:
        return oracle.forward({**self.small, **misread}, self.weights, tokens)

    @functools.cached_property
    def slopes(self) -> dict[str, float]:
        """By central finite differences."""

        def loss(name: str, step: float) -> float:
            moved = self.weights[name] + step * self.weights[name].ravel()[::-1].reshape(self.weights[name].shape)
            outputs = oracle.forward(self.small, self.weights | {name: moved}, miniature.TOKENS).ravel()
            return float(outputs @ np.cos(np.arange(outputs.size)))

        return {name: (loss(name, _STEP) - loss(name, -_STEP)) / (2 * _STEP) for name in self.weights}

    def wrong_slopes(self, run: Pass) -> list[str]:
        def agrees(name: str) -> bool:
            slope, length = run.slopes.get(name, (None, None))
            if slope is None or length is None:
                return False
            # A slope can be small by chance. A typical one is the gradient's length times a typical weight.
            typical = length * math.sqrt(np.square(self.weights[name]).mean())
            return abs(slope - self.slopes[name]) <= 5 * TOLERANCE * max(abs(self.slopes[name]), typical)

        return [name for name in self.weights if not agrees(name)]


def plain(truth: Truth, run: Pass) -> Iterator[Finding]:
    if gap(truth.outputs(), run.outputs) > TOLERANCE:
        fitting = [
            text for text, misread in _MISREADINGS.items() if gap(truth.outputs(**misread), run.outputs) <= TOLERANCE
        ]
        message = f"the {truth.role}'s {truth.noun} are not those of the unrolled model"
        hint = "Check the norm after every loop, the pairing of rotated halves, and which KV head each query head uses."
        message += f": it {fitting[0]}" if fitting else ""
        yield from differs(
            rules.WRONG_OUTPUTS, truth.role, message, truth.outputs(), run.outputs, "" if fitting else hint
        )
    elif wrong := truth.wrong_slopes(run):
        message = f"the {truth.role}'s {truth.noun} are right, but the gradient of {count(len(wrong), 'tensor')} is not"
        yield rules.WRONG_GRADIENT(wrong[0], f"{message} what finite differences give", actual=some(wrong))


def variants(truth: Truth, seen: Variants) -> Iterator[Finding]:
    role = truth.role
    if seen.cached is not None:
        yield from differs(
            rules.CACHE_DIFFERS, role, "cached decoding differs from a full pass", truth.outputs(), seen.cached
        )
    separate = np.concatenate([truth.outputs(piece) for piece in miniature.PIECES])
    packed = [value for piece in seen.packed for value in piece]
    yield from differs(rules.PACKING_DIFFERS, role, "packed sequences differ from separate ones", separate, packed)
    wrong = truth.wrong_slopes(seen.recomputed)
    if wrong or gap(truth.outputs(), seen.recomputed.outputs) > TOLERANCE:
        message = f"activation recomputation changes the {role}'s {'gradients' if wrong else truth.noun}"
        yield rules.RECOMPUTE_DIFFERS(role, message, actual=some(wrong))


def _fused_rows(truth: Truth) -> dict[str, list[int]]:
    """What `row_starts` must be in Megatron's two fused tensors, for the first layer."""
    rows, first = {}, 1
    for name, weight in sorted(truth.weights.items()):
        if name.startswith("model.layers.0."):
            rows[name.split(".")[-2]] = first + np.arange(len(weight)) * weight.shape[-1]
        first += weight.size
    groups = truth.small["num_key_value_heads"]
    attention = np.concatenate([rows[f"{part}_proj"].reshape(groups, -1) for part in "qkv"], axis=1)
    return {
        "decoder.layers.0.self_attention.linear_qkv.weight": attention.ravel().tolist(),
        "decoder.layers.0.mlp.linear_fc1.weight": [*rows["gate_proj"].tolist(), *rows["up_proj"].tolist()],
    }


def megatron(truth: Truth, seen: Converted) -> Iterator[Finding]:
    if seen.changed:
        message = "converting to Megatron's layout and back changes parameters"
        yield rules.CONVERSION_NOT_EXACT(seen.changed[0], message, actual=some(seen.changed))
    if wrong := [name for name, rows in _fused_rows(truth).items() if seen.row_starts.get(name) != rows]:
        yield rules.CONVERSION_LAYOUT(wrong[0], "its rows are not in Megatron's order")
    message = f"the Megatron back end gives other {truth.noun} than the unrolled model"
    yield from differs(rules.BACKENDS_DIFFER, truth.role, message, truth.outputs(), seen.outputs)
