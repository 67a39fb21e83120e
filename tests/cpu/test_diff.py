"""`qualify diff`, and the layouts that need no ignore list. These files have the trainers' shapes; no trainer wrote them."""

import argparse
import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp

from qualification import frameworks
from qualification.checkpoints import diff as differ
from qualification.checkpoints import reader
from qualification.checkpoints.groups import classify
from qualification.checkpoints.summary import summarise_all

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def diff(first, second):
    return differ.diff(first, second, known=frameworks.layouts())


def trained():
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    model(torch.ones(3)).sum().backward()
    optimizer.step()
    rng = {
        "cpu": torch.get_rng_state(),
        "numpy": np.random.RandomState(0).get_state(),
        "random": random.Random(0).getstate(),
    }
    return model.state_dict(), optimizer.state_dict(), scheduler.state_dict(), rng


def write(folder, files):
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            dcp.save(value, checkpoint_id=folder / name, no_dist=True)
        elif name.endswith((".json", ".yaml")):
            (folder / name).write_text(json.dumps(value))
        else:
            torch.save(value, folder / name)
    return folder


def slime(run, cursor):
    model, _, _, rng = trained()
    args = argparse.Namespace(save=run, load=run, start_rollout_id=len(run), lr=0.1)
    return {
        "iter_0000002/": {
            "decoder.weight": model["weight"],
            "optimizer.state.exp_avg.decoder.weight": model["weight"],
            "rng_state/shard_0.0_1.1": [rng["cpu"]],
        },
        "iter_0000002/common.pt": {
            "args": args,
            "iteration": 2,
            "opt_param_scheduler": {"num_steps": 12, "lr_decay_style": "constant"},
        },
        "rollout/global_dataset_state_dict_2.pt": {"sample_offset": cursor, "epoch_id": 0},
    }


def verl(run, cursor):
    model, optimizer, scheduler, rng = trained()
    roles = {
        "model_world_size_1_rank_0.pt": model,
        "optim_world_size_1_rank_0.pt": optimizer,
        "fsdp_config.json": {"world_size": 1},
    }
    roles["extra_state_world_size_1_rank_0.pt"] = {"lr_scheduler": scheduler, "rng": rng}
    return {
        "data.pt": {"samples_yielded": cursor},
        **{f"{role}/{name}": value for role in ("actor", "critic") for name, value in roles.items()},
    }


def nemo(run, cursor):
    model, optimizer, scheduler, _ = trained()
    return {
        "training_info.json": {"consumed_samples": cursor, "current_step": 3},
        "config.yaml": {
            "checkpointing": {"checkpoint_dir": run},
            "logger": {"log_dir": run},
            "grpo": {"max_num_steps": len(run)},
        },
        "policy/weights/": {"model": model},
        "value/weights/": {"model": model},
        "policy/optimizer/": {"optim": {"optim": optimizer, "sched": scheduler}},
    }


def hugging_face(run, cursor):
    model, optimizer, scheduler, rng = trained()
    history = [{"loss": 1.0, "step_time": len(run), "train_runtime": len(run), "profiling/Time taken": len(run)}]
    return {
        **{"pytorch_model.bin": model, "optimizer.pt": optimizer, "scheduler.pt": scheduler, "rng_state.pth": rng},
        "trainer_state.json": {"global_step": cursor, "log_history": history},
        "training_args.bin": argparse.Namespace(output_dir=run, run_name=run),
    }


COMMON = {"weights", "optimizer", "scheduler", "cursor"}


@pytest.mark.parametrize(
    ("layout", "name", "groups"),
    [
        (slime, "Megatron", COMMON | {"rng"}),
        (verl, "verl", COMMON | {"rng", "critic"}),
        (nemo, "NeMo RL", COMMON | {"critic"}),
        (hugging_face, "Hugging Face Trainer", COMMON | {"rng"}),
    ],
)
def test_a_known_layout_drops_its_stamps_and_keeps_its_state(tmp_path, layout, name, groups):
    first, same, moved = (
        write(tmp_path / run, layout(run, cursor)) for run, cursor in (("a", 4), ("bb", 4), ("ccc", 5))
    )
    result = diff(first, same)
    assert result.equal and result.layouts == [name] and set(result.compared) - {"other", "logs"} == groups, result
    assert [difference.group for difference in diff(first, moved).differences] == ["cursor"]


def test_in_an_unknown_layout_structure_tells_the_groups_apart(tmp_path):
    torch.save(dict(zip(("p", "q", "r", "s"), trained(), strict=True)), tmp_path / "x")
    groups = classify(summarise_all(reader.read(tmp_path / "x").leaves), [])
    by_part = {part: {role.group for key, role in groups.items() if key[0] == part} for part in "pqrs"}
    assert by_part == {"p": {"weights"}, "q": {"optimizer"}, "r": {"scheduler"}, "s": {"rng"}}


def test_a_timing_is_state_where_the_layout_is_unknown(tmp_path):
    assert not diff(*(write(tmp_path / run, {"state.json": {"step_time": len(run)}}) for run in ("a", "bb"))).equal


def test_the_command_reports_sizes_and_one_sided_keys(project):
    torch.save({"w": torch.tensor([1.0, 2.0]), "old": 1}, project.root / "a.pt")
    torch.save({"w": torch.tensor([1.0, 2.5]), "new": 1}, project.root / "b.pt")
    ran = project.qualify("diff", "a.pt", "b.pt", "--json")
    (found,) = ran.json["differences"]
    assert ran.status == 1 and (list(ran.json["only_in_a"]), list(ran.json["only_in_b"])) == (["old"], ["new"])
    assert [found[key] for key in ("group", "count", "max_abs", "max_rel", "max_ulp")] == [
        "weights",
        1,
        0.5,
        0.2,
        1 << 21,
    ]
    assert "1 of 2 differ" in project.qualify("diff", "a.pt", "b.pt").out
    assert project.qualify("diff", "a.pt", "a.pt").status == 0
    assert project.qualify("diff", "a.pt", "b.pt", "--ignore", "old", "--ignore", "new", "--ignore", "w").status == 3
    missing = project.qualify("diff", "a.pt", "c.pt", "--json")
    assert missing.status == 2 and "c.pt" in missing.json["error"]


def test_reading_imports_neither_torch_nor_what_draws_reports(tmp_path):
    torch.save(trained(), tmp_path / "a.pt")
    absent = dict.fromkeys(["torch", "rich", "qualification.evidence.reports"])
    program = f"import sys; sys.modules.update({absent}); from qualification.cli import main; main()"
    assert (
        subprocess.run(
            [sys.executable, "-c", program, "diff", tmp_path, tmp_path], capture_output=True, timeout=60
        ).returncode
        == 0
    )


@pytest.mark.parametrize("name", ["saved_at", "kl_pid_integral", "lora_alpha", "format"])
@pytest.mark.parametrize(
    ("values", "equal"),
    [
        (("2026-01-02T03:04:05Z", "2026-01-02 03:04:06.5"), True),
        (("1767323045.125", "1767323046.875"), True),
        (("8", "64"), False),
        (("1767323045", "1767323046"), False),
        (("pt", "0.25"), False),
    ],
)
def test_a_safetensors_header_holds_a_stamp_only_where_the_value_is_one(tmp_path, name, values, equal):
    for side, value in zip("12", values, strict=True):
        header = json.dumps({"__metadata__": {name: value}}).encode()
        (tmp_path / f"{side}.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert diff(tmp_path / "1.safetensors", tmp_path / "2.safetensors").equal == equal


@pytest.mark.parametrize(("option", "equal"), [("data_path", False), ("ref_load", False), ("tensorboard_dir", True)])
def test_what_megatron_reads_is_compared_and_where_it_writes_is_not(tmp_path, option, equal):
    sides = [{"common.pt": {"args": argparse.Namespace(**{option: run}), "iteration": 2}} for run in "ab"]
    assert diff(write(tmp_path / "a", sides[0]), write(tmp_path / "b", sides[1])).equal == equal


def test_a_numpy_string_is_read_as_text(tmp_path):
    np.savez(tmp_path / "state.npz", folder="runs/é")
    assert [leaf.value for leaf in reader.read(tmp_path / "state.npz").leaves.values()] == ["runs/é"]


@pytest.mark.parametrize(
    ("other", "tolerance", "status"),
    [
        ({"weight": [1.0, 100.01]}, [], 1),
        ({"weight": [1.0, 100.01]}, ["0.02"], 0),
        ({"weight": [1.0, 100.01]}, ["abs=0.001"], 1),
        ({"weight": [1.0, 100.01]}, ["abs=0.001", "REL=0.001"], 0),
        ({"weight": [1.0, float("nan")]}, ["1e9"], 1),
        ({"step": 1001}, ["5"], 1),
        ({"step": 1000, "count": 1001.0}, ["rel=0.01"], 1),
        ({}, ["rel=2"], 2),
        ({}, ["near=2"], 2),
        ({}, ["nan"], 2),
    ],
)
def test_a_tolerance_is_for_inexact_numbers_alone(project, other, tolerance, status):
    for name, changes in (("a.pt", {}), ("b.pt", other)):
        values = {"weight": [1.0, 100.0], "step": 1000, "count": 1000.0} | changes
        torch.save({key: torch.tensor(value) for key, value in values.items()}, project.root / name)
    ran = project.qualify("diff", "a.pt", "b.pt", *(f"--tolerance={own}" for own in tolerance))
    assert ran.status == status and ("EQUAL within the tolerance" in ran.out) is (status == 0), ran


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("noise", [0.02, 3.0], ids=["near", "across zero"])
def test_the_gaps_of_tensors_that_differ_everywhere_are_those_that_torch_gives(tmp_path, dtype, noise):
    torch.manual_seed(0)
    first = torch.randn(300_000).to(dtype)
    second = (first * (1 + noise * torch.randn(300_000))).to(dtype)
    for name, value in (("a", first), ("b", second)):
        torch.save({"w": value}, tmp_path / name)
    (found,) = diff(tmp_path / "a", tmp_path / "b").differences
    gap = (first.double() - second.double()).abs()
    bits = torch.int32 if dtype is torch.float32 else torch.int16
    places = [own.abs().view(bits).long() * own.sign().long() for own in (first, second)]
    assert (found.count, found.max_ulp) == (int((first != second).sum()), int((places[0] - places[1]).abs().max()))
    assert found.max_abs == pytest.approx(float(gap.max()), rel=1e-6)
    assert found.max_rel == pytest.approx(float((gap / torch.maximum(first.abs(), second.abs())).max()), rel=1e-6)
