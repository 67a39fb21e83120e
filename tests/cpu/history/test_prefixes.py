"""Outlines say how far sequences agree, and nothing else."""

import itertools
import random

from qualification.history import prefixes


def outlined(texts):
    outliner = prefixes.Outliner()
    return [outliner.outline(text) for text in texts]


def texts():
    chance = random.Random(0)
    return ["".join(chance.choices("abc", k=chance.randrange(1, 9))) for _ in range(150)]


def test_outlines_agree_as_far_as_their_texts_do():
    for (one, ours), (other, theirs) in itertools.product(zip(texts(), outlined(texts()), strict=True), repeat=2):
        alike = max(size for size in range(min(len(one), len(other)) + 1) if one[:size] == other[:size])
        assert (prefixes.shared(ours, theirs), prefixes.length(ours)) == (alike, len(one))
        chosen = [[place for place in prefixes.measured_places(side, 0, 3) if place < alike] for side in (ours, theirs)]
        assert chosen[0] == chosen[1]


def test_other_tokens_in_the_same_pattern_have_the_same_outlines():
    assert outlined(texts()) == outlined([text.translate(str.maketrans("abc", "zxy")) for text in texts()])
