"""Commands that do not repeat themselves, and seeds that do not reach every draw."""

import json
import shutil
import subprocess
import sys

import pytest

from qualification.runs import bootstrap
from support import clusters
from support.in_process import write_settings
from support.observed import TRAINERS, check, checks
from support.project import table

long = [pytest.mark.slow, pytest.mark.long]


def run_unsteady(project, *habits, twins=(), **keys):
    shutil.copytree(TRAINERS, project.root, dirs_exist_ok=True)
    command = ["{python}", "unsteady.py", *habits]
    same = [{"name": twin, "command": [*command, twin]} for twin in twins]
    keys = {"updates": 6, "splits": [2], **keys, **({"same": same} if same else {})}
    return project.run(table("[[training]]", command=command, resume=[*command, "resume"], **keys))


def test_a_run_with_atomics_keeps_its_twins_and_its_resume(project):
    ran = run_unsteady(project, "atomics", twins=["summed"], updates=4)
    assert ran.trouble == {"training.not-repeatable": "incomplete", "training.not-same": "fail"}, ran
    assert "rounding alone" in ran.only("training.not-repeatable")["hint"]
    assert "with the process that saved" in checks(ran)["resume"]["covered"]
    assert project.verify().status == 1


@pytest.mark.slow
@pytest.mark.long
def test_torch_is_asked_for_deterministic_algorithms_only_if_two_runs_differ(project):
    for habit, is_asked in (("kernel", True), ("plain", False)):
        ran = run_unsteady(project, habit)
        assert (ran.status, ran.trouble) == (0, {}) and "bit for bit" in checks(ran)["resume"]["covered"], ran
        assert ("deterministic algorithms" in checks(ran)["repeatable"]["covered"]) is is_asked


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("habit", "lost", "link"),
    [
        ("atomics", "nothing", None),
        ("atomics", "rng", "rng"),
        ("atomics", "optimizer", "optimizer"),
        ("arrivals", "nothing", None),
        ("arrivals", "model", "weights"),
        ("arrivals", "schedule", "schedule"),
    ],
)
def test_a_resume_needs_no_control(project, habit, lost, link):
    ran = run_unsteady(project, habit, f"loses-{lost}", splits=[[2, 4]], must_repeat=False)
    if link:
        assert ran.only("training.resume-diverged")["where"].startswith(link) and len(ran.trouble) == 1, ran
    else:
        assert (ran.status, ran.trouble) == (0, {}) and "after 2 then 4" in checks(ran)["resume"]["covered"], ran
        assert "repeatable" not in checks(ran) and "does not repeat itself" in str(ran.json["scope"]["not_shown"])


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("lost", "status"), [("nothing", 0), ("of-critic", 1)])
def test_an_optimizer_that_has_not_had_its_turn_is_compared_too(project, lost, status):
    ran = run_unsteady(project, "atomics", "turns", f"loses-{lost}", must_repeat=False)
    assert ran.status == status and all(
        finding["where"].startswith("optimizer") for finding in ran.findings if status
    ), ran


@pytest.mark.slow
@pytest.mark.long
def test_a_healthy_twin_passes_beside_atomics(project):
    options = ["--need-not-repeat", "--same", "alike", "--strict"]
    ran = check(project, "unsteady.py", "atomics", options=options)
    assert ran.status == 0 and "within 0.0001 for 12 updates" in checks(ran)["twins"]["covered"], ran


DRAWING = """
    import sys, torch
    from common import network, rows
    torch.manual_seed(0)
    model, (features, targets) = network(), rows(8).tensors
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(9):
        optimizer.zero_grad()
        for part in torch.arange(8).chunk(2 if "halves" in sys.argv else 1):
            outputs = model(features[part])
            noise = torch.randn(len(part), 17)[:, :1] * ("noisy" in sys.argv)
            weight = 1 + 5 * int(part[0] > 0 and "uneven" in sys.argv)
            ((outputs + noise - targets[part]).square().sum() * weight).backward()
        optimizer.step()
    """


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("habit", "twin", "trouble"),
    [
        ("idle", "halves", {}),
        ("idle", "halves uneven", {"training.not-same": "fail"}),
        ("noisy", "halves", {"training.twin-unfit": "incomplete"}),
    ],
)
def test_draws_excuse_a_twin_only_if_they_change_the_training(project, habit, twin, trouble):
    script = project.write("drawing.py", DRAWING).name
    assert check(project, script, habit, options=["--updates", "4", "--same", twin]).trouble == trouble


SEEDED = """
    import random, subprocess, sys
    if sys.argv[1] == "child":
        if "seeds-child" in sys.argv:
            random.seed(0)
        sys.exit(print(random.random()))
    import torch
    torch.manual_seed(int(sys.argv[2]))
    scale = float(subprocess.check_output([sys.executable, __file__, "child", *sys.argv[3:]]))
    optimizer = torch.optim.SGD((model := torch.nn.Linear(2, 1)).parameters(), 0.1)
    for _ in range(9):
        optimizer.zero_grad()
        model(torch.rand(2) * scale).sum().backward()
        optimizer.step()
    """


@pytest.mark.parametrize(
    ("habit", "trouble"), [("forgets", {"training.unseeded": "warn"}), pytest.param("seeds-child", {}, marks=long)]
)
def test_a_process_that_the_seed_does_not_reach_is_reported(project, habit, trouble):
    ran = check(project, project.write("seeded.py", SEEDED).name, "--seed", "1", habit, options=["--updates", "2"])
    assert ran.trouble == trouble and "seeds all it draws" in checks(ran), ran
    assert (project.bundle / "stages/training/training/other-filled-seeds").exists() is bool(trouble)


UNSEEDED = """
    import subprocess, sys
    if sys.argv[-1] == "launched":
        sys.exit(subprocess.call([sys.executable, *sys.argv[:-1]]))
    import torch
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(torch.rand(99, 2))
    if __name__ == "__main__":
        optimizer = torch.optim.SGD((model := torch.nn.Linear(2, 1)).parameters(), 0.1)
        workers = {"num_workers": 1, "multiprocessing_context": "spawn"} if "spawns" in sys.argv else {}
        for rows in torch.utils.data.DataLoader(Stream(), 2, **workers):
            optimizer.zero_grad()
            model(rows).square().sum().backward()
            optimizer.step()
    """


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("habit", "options"), [("plain", ["--same", "launched"]), ("spawns", [])])
def test_a_program_without_a_seed_is_not_blamed_for_those_of_qualify_or_torch(project, habit, options):
    ran = check(project, project.write("unseeded.py", UNSEEDED).name, habit, options=["--updates", "2", *options])
    assert (ran.status, ran.trouble) == (0, {}) and ("twins" in checks(ran)) is bool(options), ran


FAMILY = """
    import json, os, random, subprocess, sys
    name, drawn = sys.argv[1], random.random()
    if name == "parent":
        start = lambda name, **more: subprocess.Popen([sys.executable, __file__, name], env=os.environ | more)
        for child in [*(start(f"child {n}") for n in range(4)), start("rank 0", RANK="0"), start("rank 1", RANK="1")]:
            child.wait()
    os.write(1, (json.dumps([name, drawn]) + "\\n").encode())
    """


def test_each_process_without_a_rank_gets_seeds_of_its_own_and_the_same_in_each_run(project, tmp_path):
    script = project.write("family.py", FAMILY)

    def draws(number):
        env = project.env | {"PYTHONPATH": bootstrap.python_path(tmp_path, {})}
        env["QUALIFY_OBSERVER"] = write_settings(tmp_path / f"events-{number}", seed="first")
        line = f"{sys.executable} {script} parent & {sys.executable} {script} beside & wait"
        done = subprocess.run(["sh", "-c", line], env=env, capture_output=True, check=True, timeout=60)
        return dict(map(json.loads, done.stdout.splitlines()))

    first = draws(0)
    assert first == draws(1) == draws(2)
    assert first.pop("rank 0") == first["parent"]  # As a twin on one process needs.
    assert len(set(first.values())) == 7


ACTORS = """
    import random, ray, torch
    @ray.remote(num_cpus=0)
    class Sampler:
        def draw(self):
            return random.random()
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
    drawn = ray.get([sampler.draw.remote() for sampler in [Sampler.remote() for _ in range(3)]])
    assert len(set(drawn)) == 3
    optimizer = torch.optim.SGD((model := torch.nn.Linear(3, 1)).parameters(), 0.1)
    for _ in range(9):
        optimizer.zero_grad()
        model(torch.tensor(drawn)).sum().backward()
        optimizer.step()
    """


ON_TWO_GPUS = """
    import os, ray

    @ray.remote(num_gpus=1)
    class Trainer:
        def gpu(self):
            return os.environ["CUDA_VISIBLE_DEVICES"]

        def train(self):
            import torch

            weight = torch.nn.Parameter(torch.ones(2))
            optimizer = torch.optim.SGD([weight], 0.1)
            for _ in range(9):
                optimizer.zero_grad()
                weight.square().sum().backward()
                optimizer.step()

    ray.init()
    first, second = Trainer.remote(), Trainer.remote()
    assert ray.get(first.gpu.remote()) != ray.get(second.gpu.remote())
    ray.get(first.train.remote())
    """


@pytest.mark.slow
@pytest.mark.long
def test_rays_actors_get_gpus_of_their_own_from_a_warm_start(project):
    with clusters.network() as network:
        project.prefix, project.env["TMPDIR"] = network.prefix, str(network.folder)
        options = ["--updates", "2", "--stand-in", "--same=--again"]
        ran = check(project, project.write("actors.py", ON_TWO_GPUS).name, options=options)
    assert (ran.status, ran.trouble) == (0, {}) and "cold" not in ran.err, ran


@pytest.mark.slow
@pytest.mark.long
def test_rays_actors_get_seeds_of_their_own_whichever_worker_takes_them(project):
    with clusters.network() as network:
        project.prefix, project.env["TMPDIR"] = network.prefix, str(network.folder)  # Ray's sockets need a short path.
        ran = check(project, project.write("actors.py", ACTORS).name, options=["--updates", "2"])
    assert (ran.status, ran.trouble) == (0, {}), ran
