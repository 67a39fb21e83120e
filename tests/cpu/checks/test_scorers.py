"""Whether a reference's scores reach the loss through the reward."""

from types import SimpleNamespace

import numpy as np
import pytest

from qualification.checks.objective import scorers


@pytest.mark.parametrize(
    ("responses", "expected"),
    [
        ([(0.0018, 0.0017), (0.0025, 0.0025), (0, 0.0003)], True),
        ([(0, 0.0017), (0, 0.0025), (0.0003, 0.0003)], False),
    ],
)
def test_a_token_that_moved_by_one_rounding_step_does_not_decide(responses, expected):
    """Each pair has the change of the token before, and that of the token whose score was raised."""
    moved = [scorers.Raised(SimpleNamespace(responses=np.array(pair)), 1, 0.0, 1.0) for pair in responses]
    assert scorers.is_in_reward(moved) == expected
