"""The importance weights of tokens that the trainer's models moved and the sampler did not."""

import numpy as np
import pytest

from qualification.checks.objective import ratios
from qualification.checks.objective.responses import Responses

# Only the last three lie above 5, so that nearly all follow their ratio in any case.
RATIOS = np.array([*np.linspace(1.1, 4, 37), 6, 7, 8])


@pytest.mark.parametrize(
    ("factors", "shape"),
    [
        (RATIOS, ratios.Shape.FOLLOWS),
        (np.minimum(RATIOS, 5), ratios.Shape.CAPPED),
        (np.where(RATIOS > 5, 0, RATIOS), ratios.Shape.GATED),
    ],
)
def test_a_high_cap_is_told_from_a_mask(factors, shape):
    ones = np.ones(len(RATIOS))
    tokens = Responses(np.arange(len(RATIOS)), ones, factors, -ones, -ones, np.log(RATIOS), 0 * ones)
    assert ratios.read_correction(tokens, ratios.Ratio(), 1e-7).shape is shape
