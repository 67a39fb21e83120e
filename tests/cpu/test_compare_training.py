"""`compare` says whether training changed, and from where."""

import pytest

from support.observed import check
from support.project import table

SCRIPT = """
import sys, torch
torch.manual_seed(0)
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(4):
    optimizer.zero_grad()
    model(torch.ones(2) * (1 + (step > 1) * float(sys.argv[1]))).backward()
    optimizer.step()
"""


@pytest.mark.slow
@pytest.mark.long
def test_two_checks_part_at_the_first_link_that_differs(project):
    project.write("train.py", SCRIPT)
    first, second = (check(project, "train.py", scale) and project.bundle for scale in ("0", "1"))
    assert (
        "Training is unchanged (training): the same bit for bit for 4 updates"
        in project.qualify("compare", first, first).out
    )
    assert "Training changed from update 3, first in `batch`" in project.qualify("compare", first, second).out
    changed = project.qualify("compare", first, second, "--json").json["training"]["training"]
    assert (changed["update"], changed["link"]) == (3, "batch")


@pytest.mark.slow
@pytest.mark.long
def test_two_resume_checks_whose_weights_differ_are_not_unchanged(project):
    bundles = []
    for seed in ("0", "1"):
        assert project.run(table("[[resume]]", reference="grpo", args=["--seed", seed])).status == 0
        bundles.append(project.bundle)
    assert "first in `weights` (resume grpo)" in project.qualify("compare", *bundles).out
    assert "Training is unchanged (resume grpo)" in project.qualify("compare", bundles[0], bundles[0]).out
