"""Loader workers are compared however their processes are started."""

import pytest

from support.observed import check

TRAINER = """
import sys
import numpy
import torch

class Jittered(torch.utils.data.Dataset):
    generator = None

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.tensor(index + self.generator.random(2)).float()

def seed(worker):
    torch.utils.data.get_worker_info().dataset.generator = numpy.random.default_rng(worker if "apart" in sys.argv else 0)

if __name__ == "__main__":
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for rows in torch.utils.data.DataLoader(Jittered(), 2, num_workers=2, worker_init_fn=seed, multiprocessing_context=sys.argv[1]):
        optimizer.zero_grad()
        model(rows).sum().backward()
        optimizer.step()
"""


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("method", "seeds", "trouble"),
    [
        ("forkserver", "alike", {"training.same-data": "fail"}),
        ("forkserver", "apart", {}),
        ("spawn", "alike", {"training.same-data": "fail"}),
    ],
)
def test_workers_that_draw_alike_fail(project, method, seeds, trouble):
    project.write("jittered.py", TRAINER)
    ran = check(project, "jittered.py", method, seeds, options=["--updates", "3"])
    assert ran.trouble == trouble, ran
