"""Plans that a release took still open."""

import pytest

from qualification.core import plan as plans
from qualification.io.messages import PlanError
from qualification.stages import STAGES

STORED = 'require = ["Actor", "data", "data-cursor"]\ntolerance = { actor = 0.1 }\ngroups = { publications = ["p"] }\n'


@pytest.mark.parametrize(("stage", "head"), [("resume", '[[resume]]\nreference = "grpo"'), ("campaign", "[campaign]")])
def test_state_groups_get_their_listed_names(stage, head):
    (entry,) = plans.parse(f"{head}\n{STORED}", "plan", STAGES).entries(stage)
    assert entry.require[:2] == ("weights", "cursor")
    assert [*entry.tolerance, *entry.groups] == ["weights", "publication"]
    with pytest.raises(PlanError, match="`actors` is not a state group"):
        plans.parse(f'{head}\nrequire = ["actors"]', "plan", STAGES)
