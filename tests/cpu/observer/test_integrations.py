"""One small run of each integration against the real library, through `qualify check`."""

import json
import subprocess
import sys

import pytest

from qualification.probes.observer.settings import VARIABLE
from support import clusters
from support.in_process import write_settings
from support.observed import TORCHRUN, check, checks
from support.project import ROOT

pytestmark = pytest.mark.slow
UPLOAD = """
from qualification.probes import observer
observer.install()
import huggingface_hub as hub
try:
    print(hub.create_repo("model").repo_id, hub.upload_file(path_or_fileobj=b"", path_in_repo="a", repo_id="me/model"))
except hub.errors.OfflineModeIsEnabled:
    print("tried")
"""
ON_RAY = """
import os

import ray

os.environ["PYTHONPATH"] = os.path.abspath("lib")  # As on a cluster that was running before the check.
ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
ray.get(ray.remote(lambda: __import__("never_clearing") and None).remote())
"""
NEVER_CLEARING = """
import torch

model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    model(torch.ones(1, 2)).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("library", "command"),
    [
        ("Transformers", ["with_trainer.py", "plain"]),
        ("Accelerate", ["with_libraries.py", "accelerate", "out"]),
        ("Lightning", ["with_libraries.py", "lightning", "out"]),
        ("DeepSpeed", [*TORCHRUN[:-1], "1", "with_deepspeed.py", "3", "out", "--loader", "--odd"]),
    ],
    ids=["transformers", "accelerate", "lightning", "deepspeed"],
)
def test_a_frameworks_loop_is_described_varied_and_resumed(project, frameworks, library, command):
    ran = check(project, *command, python=frameworks, options=["--strict", "--updates", "3"])
    assert (ran.status, ran.trouble) == (0, {}) and library in checks(ran)["resume"]["covered"], ran
    assert "`1 micro-batch of" in checks(ran)["derived twins"]["covered"]


@pytest.mark.parametrize(
    ("flag", "trouble"),
    [("uncleared", {"training.stale-gradient": "fail"}), pytest.param("recompute", {}, marks=pytest.mark.long)],
)
def test_megatrons_backward_pass_and_step_are_seen(project, flag, trouble):
    ran = check(project, "with_megatron.py", "direct", flag, options=["--updates", "2"])
    assert ran.trouble == trouble, ran


@pytest.mark.long
def test_megatrons_loss_scale_is_taken_out_of_its_gradient(project):
    ran = check(project, "with_megatron.py", options=["--updates", "2", "--same", "scaled"])
    assert (ran.status, ran.trouble) == (0, {}) and "twins" in checks(ran), ran


def test_rays_workers_are_observed_and_keep_their_path(project):
    project.write("on_ray.py", ON_RAY)
    project.write("lib/never_clearing.py", NEVER_CLEARING)
    with clusters.network() as network:
        project.prefix, project.env["TMPDIR"] = network.prefix, str(network.folder)  # Ray's sockets need a short path.
        ran = check(project, "on_ray.py", options=["--updates", "2"])
    assert ran.trouble == {"training.stale-gradient": "fail"}, ran


@pytest.mark.parametrize(("allowed", "printed"), [(False, "nobody/model None"), (True, "tried")])
def test_uploads_to_the_hub_are_skipped_unless_the_plan_allows_it(project, tmp_path, allowed, printed):
    folder = write_settings(tmp_path / "events", hub_allowed=allowed)
    env = project.env | {VARIABLE: folder, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", UPLOAD], env=env, capture_output=True, text=True, timeout=100)
    assert done.stdout.strip() == printed, done.stderr
    (journal,) = (tmp_path / "events").glob("*.jsonl")
    assert ("withheld" in {json.loads(line)["event"] for line in journal.read_text().splitlines()}) is not allowed
