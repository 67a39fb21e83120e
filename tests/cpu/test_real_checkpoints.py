"""Checkpoints as libraries really write them: archives, unseeded generators, padding and shards."""

import json
import subprocess
import zipfile

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

from support.project import ROOT, table

TRAINER = ROOT / "tests/support/trainers/saving.py"
BUCKET = "optimizer.distributed.dp_group_idx_0.gbuf_idx_0.dtype_float32.bucket_idx_0.exp_avg"
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def entry(name, checkpoint="{out}/epoch=*-step={step}.ckpt", **keys):
    kind, *more = name.split()
    command = ["{python}", TRAINER, kind, "{out}", "{stop}", *more]
    return table("[[resume]]", name=name, train=command, resume=command, checkpoint=checkpoint, **keys)


def troubles(ran):
    return {(own["name"], own["rule"], own["verdict"]) for own in ran.findings if own["verdict"] != "pass"}


@pytest.mark.slow
@pytest.mark.long
def test_archives_found_by_a_pattern_and_generators_that_nothing_seeds(project):
    names = ("zip", "tar", "zip forgets", "unseeded", "draws")
    ran = project.run("".join(entry(name, preload=["torch", "torch._dynamo"]) for name in names))
    assert troubles(ran) == {
        ("zip forgets", "resume.diverged", "fail"),
        ("unseeded", "resume.unseeded", "warn"),
        ("draws", "resume.not-repeatable", "incomplete"),
    }


def test_archives_may_not_nest_without_end(project):
    data = b"text"
    for _ in range(4):
        with zipfile.ZipFile(project.root / "a.zip", "w") as archive:
            archive.writestr("inner", data)
        data = (project.root / "a.zip").read_bytes()
    ran = project.qualify("diff", "a.zip", "a.zip")
    assert ran.status == 2 and "nest more than" in ran.err


def test_megatron_bridge_sets_its_loading_anew(project):
    for name, load, rate in (("a", None, 1), ("b", "step_2", 1), ("c", None, 2)):
        config = {"checkpoint": {"load": load, "load_optim": bool(load), "save": name}, "optimizer": {"lr": rate}}
        project.write(f"{name}/iter_0000000/run_config.yaml", json.dumps(config))
    assert [project.qualify("diff", "a", other).status for other in "bc"] == [0, 1]


def save_in_chunks(values, edges, folder):
    class Chunks(DefaultSavePlanner):
        def create_local_plan(self):
            def item(start, end):
                chunk = ChunkStorageMetadata(torch.Size([start]), torch.Size([end - start]))
                data = TensorWriteData(chunk, TensorProperties.create_from_tensor(values), values.shape)
                return WriteItem(MetadataIndex(BUCKET, [start]), WriteItemType.SHARD, tensor_data=data)

            self.plan = SavePlan(list(map(item, edges, edges[1:])), planner_data={})
            return self.plan

        def resolve_data(self, item):
            return values.narrow(0, item.index.offset[0], item.tensor_data.chunk.sizes[0]).clone()

    dcp.save({BUCKET: values}, checkpoint_id=folder, planner=Chunks(), no_dist=True)


@pytest.mark.parametrize(("place", "status"), [(70, 0), (127, 0), (69, 1), (128, 1)])
def test_the_gaps_in_megatrons_buckets_are_not_state(project, place, status):
    for name in "ab":
        values = torch.ones(140)
        values[place] = 7e36 if name == "a" else 0
        save_in_chunks(values, [0, 70, 128, 140], project.root / name)
    assert project.qualify("diff", "a", "b").status == status


@pytest.mark.slow
@pytest.mark.long
def test_zero_3(project, frameworks):
    plan = "".join(
        entry(name, "{out}/global_step{step}", preload=["torch._dynamo"]) for name in ("zero3", "zero3 forgets")
    )
    assert troubles(project.run(plan, "--python", frameworks)) == {("zero3 forgets", "resume.diverged", "fail")}


@pytest.mark.slow
@pytest.mark.long
def test_stable_baselines(project, frameworks):
    for name, stop in (("a", "2"), ("b", "2"), ("c", "3")):
        subprocess.run([frameworks, TRAINER, "baselines", project.root / name, stop], check=True, timeout=200)
    assert project.qualify("diff", "a", "b").status == 0
    groups = {own["group"] for own in project.qualify("diff", "a", "c", "--json").json["differences"]}
    assert {"weights", "optimizer", "cursor"} <= groups
