"""The readers, against what real torch, safetensors and NumPy write."""

import collections
import json
import math
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qualification.checkpoints import dtypes, gaps, reader, values
from qualification.checkpoints.diff import diff
from qualification.checkpoints.summary import summarise_all
from qualification.io.messages import InputError
from qualification.resume import dye

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, torch.float8_e8m0fnu]
OTHERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, torch.uint16, torch.uint32, torch.uint64]
EVERY = [*FLOATS, *FLOAT8, *OTHERS, torch.complex64, torch.complex128, torch.float4_e2m1fn_x2]


def raw(tensor):
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).reshape(-1).view(torch.uint8).numpy().tobytes()


def content(leaf):
    return b"".join(block.tobytes() for block in leaf.blocks())


@st.composite
def views(draw, kinds=EVERY):
    """Random bits, seen through random slices, transposes and broadcasts."""
    dtype, shape = draw(st.sampled_from(kinds)), draw(st.lists(st.integers(0, 5), max_size=4))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    bits = torch.randint(0, 256, (max(math.prod(shape), 1) * dtype.itemsize,), dtype=torch.uint8, generator=generator)
    tensor = bits.view(dtype)[: math.prod(shape)].reshape(shape)
    tensor = tensor.permute(draw(st.permutations(range(len(shape))))) if shape else tensor
    tensor = tensor[tuple(slice(draw(st.integers(0, 1)), None, draw(st.integers(1, 2))) for _ in shape)]
    return tensor.expand(draw(st.integers(1, 3)), *tensor.shape) if draw(st.booleans()) else tensor


@given(views(), st.sampled_from(["zip", "legacy", "protocol 5"]))
@settings(max_examples=200)
def test_every_view_of_every_dtype_reads_as_torch_sees_it(tmp_path, tensor, how):
    options = {"zip": {}, "legacy": {"_use_new_zipfile_serialization": False}, "protocol 5": {"pickle_protocol": 5}}
    torch.save({"a": [tensor], "tied": tensor}, tmp_path / "any name", **options[how])
    leaves = reader.read(tmp_path / "any name").leaves
    for leaf in (leaves["a/0"], leaves["tied"]):
        assert (f"torch.{leaf.dtype.name}", leaf.shape, content(leaf)) == (
            str(tensor.dtype),
            tuple(tensor.shape),
            raw(tensor),
        )


@given(views(), st.data())
def test_any_range_of_a_view_is_gathered_through_small_windows(tmp_path, monkeypatch, tensor, data):
    monkeypatch.setattr(values, "GATHER_WINDOW", 32)
    torch.save(tensor, tmp_path / "t.pt")
    (leaf,) = reader.read(tmp_path / "t.pt").leaves.values()
    if leaf.elements:
        start = data.draw(st.integers(0, leaf.elements - 1))
        stop = data.draw(st.integers(start + 1, leaf.elements))
        assert leaf.read(start, stop).tobytes() == raw(tensor)[start * tensor.itemsize : stop * tensor.itemsize]


@given(views([*FLOATS, *FLOAT8[:2], *OTHERS]))
def test_safetensors_equals_torch_save(tmp_path, tensor):
    torch.save({"w": torch.nn.Parameter(tensor, requires_grad=False)}, tmp_path / "a.pt")
    safetensors.torch.save_file(
        {"w": tensor.clone(memory_format=torch.contiguous_format)}, tmp_path / "b.bin", {"format": "pt"}
    )
    assert diff(tmp_path / "a.pt", tmp_path / "b.bin").equal


@pytest.mark.parametrize("dtype", [*FLOAT8, torch.bfloat16, torch.float16])
def test_every_bit_pattern_means_what_it_means_to_torch(dtype):
    bits = np.arange(256**dtype.itemsize, dtype=f"<u{dtype.itemsize}").view(np.uint8)
    ours = dtypes.numbers(dtypes.DTYPES[str(dtype).removeprefix("torch.")], bits)
    np.testing.assert_array_equal(ours, torch.from_numpy(bits.copy()).view(dtype).float().numpy())


@given(st.sampled_from(FLOATS), st.floats(-100, 100, width=16), st.integers(1, 5))
def test_gaps_are_measured_as_torch_would(tmp_path, dtype, start, steps):
    first = torch.full((7,), start + 0.0, dtype=dtype)
    second = first.clone()
    for _ in range(steps):
        second[3] = torch.nextafter(second[3], torch.tensor(1e3, dtype=dtype))
    torch.save({"w": first}, tmp_path / "a")
    torch.save({"w": second}, tmp_path / "b")
    (found,) = diff(tmp_path / "a", tmp_path / "b").differences
    gap = abs(second[3].item() - first[3].item())
    assert (found.count, found.elements, found.max_ulp, found.max_abs) == (1, 7, steps, gap)
    assert found.max_rel == pytest.approx(gap / max(abs(first[3].item()), abs(second[3].item())))


def test_a_difference_in_any_block_of_a_large_tensor_is_counted(tmp_path):
    first = torch.zeros(3000, 3001)
    second = first.clone()
    second[0, 0], second[1500, 7], second[-1, -1] = 1, -3, 2
    torch.save({"w": first}, tmp_path / "a")
    torch.save({"w": second.T.contiguous().T}, tmp_path / "b")
    (found,) = diff(tmp_path / "a", tmp_path / "b").differences
    assert (found.count, found.max_abs) == (3, 3)


NAN = float("nan")


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        (torch.tensor([NAN]), torch.tensor([NAN]), True),
        (torch.tensor([0.0]), torch.tensor([-0.0]), False),
        (torch.zeros(2), torch.zeros(2, dtype=torch.int32), False),
        (torch.zeros(2, 3), torch.zeros(3, 2), False),
        (torch.zeros(0, 3), torch.zeros(0, 2), False),
        (torch.tensor([2**62]), torch.tensor([2**62 + 1]), False),
        (torch.tensor([1j]), torch.tensor([1j]).conj(), False),
        (torch.eye(2).to_sparse(), (2 * torch.eye(2)).to_sparse(), False),
        ({"a": 1, "b": (2, 3)}, collections.OrderedDict(b=[2, 3], a=1), True),
        ({3: 0}, {"3": 0}, False),
        ({"a/b": 1, "a": {"b": 2}}, {"a/b": 9, "a": {"b": 2}}, False),
        ({(1, 2): 0}, {(1, 3): 0}, False),
        ({"x", "y", "z"}, {"z", "y", "x"}, True),
        ({"a": []}, {"a": {}}, False),
        (True, 1, False),
        (0.1, math.nextafter(0.1, 1), False),
        (10**5000, 10**5000 + 1, False),
        (b"a", b"b", False),
        (collections.deque([1]), collections.deque([2]), False),
        (np.random.default_rng(0), np.random.default_rng(1), False),
        (np.random.default_rng(0), np.random.default_rng(0), True),
        (np.arange(6.0).reshape(2, 3), np.asfortranarray(np.arange(6.0).reshape(2, 3)), True),
        (np.arange(3, dtype=">f4"), torch.arange(3.0), True),
        (np.array(["a"]), np.array(["b"]), False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_equality_is_by_value_and_exact(tmp_path, first, second, equal):
    torch.save({"v": first}, tmp_path / "a.pt")
    torch.save({"v": second}, tmp_path / "b.pt", pickle_protocol=4)
    assert diff(tmp_path / "a.pt", tmp_path / "b.pt").equal is equal
    snapshots = [summarise_all(reader.read(tmp_path / name).leaves) for name in ("a.pt", "b.pt")]
    assert (snapshots[0] == snapshots[1]) is equal


def _np_save(state, path):
    with path.open("wb") as file:
        np.save(file, state, allow_pickle=True)


def _savez(function):
    def save(state, path):
        with path.open("wb") as file:
            function(file, **state)

    return save


def _as(convert, save):
    return lambda state, path: save({name: convert(array) for name, array in state.items()}, path)


WRITERS = {
    "torch": (_as(torch.from_numpy, torch.save), torch.load),
    "legacy": (_as(torch.from_numpy, lambda s, p: torch.save(s, p, _use_new_zipfile_serialization=False)), torch.load),
    "numpy in torch": (torch.save, lambda path: torch.load(path, weights_only=False)),
    "safetensors": (_as(torch.from_numpy, safetensors.torch.save_file), safetensors.torch.load_file),
    "npz": (_savez(np.savez), np.load),
    "compressed npz": (_savez(np.savez_compressed), np.load),
    "npy of a dict": (_np_save, lambda path: np.load(path, allow_pickle=True).item()),
    "pickled arrays": (lambda s, p: p.write_bytes(pickle.dumps(s, 5)), lambda p: pickle.loads(p.read_bytes())),
    "pickled tensors": (
        _as(torch.from_numpy, lambda s, p: p.write_bytes(pickle.dumps(s))),
        lambda p: pickle.loads(p.read_bytes()),
    ),
    "json": (_as(np.ndarray.tolist, lambda s, p: p.write_text(json.dumps(s))), lambda p: json.loads(p.read_text())),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_reads_alike_and_still_loads_after_the_dye(tmp_path, kind):
    (save, load), path, state = (
        WRITERS[kind],
        tmp_path / "state",
        {"w": np.array([0.3, -7.0, 0.0, np.inf]), "n": np.arange(3)},
    )
    save(state, path)
    leaves = reader.read(path).leaves
    assert {key: content(leaf) for key, leaf in leaves.items()} == {
        key: array.tobytes() for key, array in state.items()
    }

    dye.unpack_archives([path], tmp_path)
    checkpoint, plan = reader.read(path), dye.Dye(tmp_path)
    plan.add([*checkpoint.leaves.values(), *checkpoint.leaves.values()], checkpoint.files)
    plan.apply(checkpoint.files)
    dyed = {name: np.array(value.tolist() if hasattr(value, "tolist") else value) for name, value in load(path).items()}
    assert (dyed["n"] == state["n"]).all() and (dyed["w"][2:] == state["w"][2:]).all()
    assert all(0.005 < abs(ratio - 1) < 0.02 for ratio in dyed["w"][:2] / state["w"][:2])
    assert not zipfile.is_zipfile(path) or zipfile.ZipFile(path).testzip() is None


def test_shards_and_their_index_equal_one_file(tmp_path):
    tensors = {name: torch.randn(3) for name in "abc"}
    (one := tmp_path / "one").mkdir()
    (many := tmp_path / "many").mkdir()
    safetensors.torch.save_file(tensors, one / "model.safetensors")
    places = {
        "a": "model-00002-of-00002.safetensors",
        "b": "model-00001-of-00002.safetensors",
        "c": "model-00002-of-00002.safetensors",
    }
    for shard in set(places.values()):
        safetensors.torch.save_file({name: t for name, t in tensors.items() if places[name] == shard}, many / shard)
    assert diff(one, many).equal
    (many / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {"total_size": 36}, "weight_map": places})
    )
    assert diff(one, many).equal and diff(one / "model.safetensors", many / "model.safetensors.index.json").equal
    (many / places["b"]).unlink()
    with pytest.raises(InputError, match=r"00001-of-00002\.safetensors, which is missing"):
        reader.read(many)


def test_documents_compare_by_value_and_other_files_by_their_bytes(tmp_path):
    for side, texts in {
        "a": ('{"x": 1, "y": [1.5]}', "k: !!python/tuple [1]\nj: 2", "one\n"),
        "b": ('\ufeff{"y": [1.5],\r\n"x": 1.0}', "j: 2\r\nk: !!python/tuple [1]", "one\r\n"),
    }.items():
        (tmp_path / side).mkdir()
        for name, text in zip(("c.json", "c.YAML", "c.txt"), texts, strict=True):
            (tmp_path / side / name).write_bytes(text.encode())
        (tmp_path / side / "blob").write_bytes(b"\0\1" + side.encode())
    result = diff(tmp_path / "a", tmp_path / "b")
    assert [(d.key, d.count) for d in result.differences] == [("blob", 1)] and result.compared_as_bytes == ["blob"]


DISTRIBUTED = """
import os, sys, torch, torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

def save(ranks, rank):
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/store-{ranks}", world_size=ranks, rank=rank)
    torch.manual_seed(0)
    line, grid = init_device_mesh("cpu", (ranks,)), init_device_mesh("cpu", (2, 2) if ranks == 4 else (1, ranks))
    state = fully_shard(torch.nn.Linear(3, 5), mesh=line).state_dict()
    for name, placements in {"cols": [Replicate(), Shard(1)], "both": [Shard(0), Shard(1)], "twice": [Shard(0), Shard(0)]}.items():
        state[name] = distribute_tensor(torch.randn(5, 7).bfloat16(), grid, placements)
    state["step"] = 3
    os.makedirs(f"{sys.argv[1]}/ranks-{ranks}", exist_ok=True)
    torch.save(state, f"{sys.argv[1]}/ranks-{ranks}/model_world_size_{ranks}_rank_{rank}.pt")
    dcp.save({"model.pt": state}, checkpoint_id=f"{sys.argv[1]}/dcp-{ranks}")
    whole = {name: value.full_tensor() if name != "step" else value for name, value in state.items()}
    if rank == 0 and ranks == 1:
        os.makedirs(f"{sys.argv[1]}/whole")
        torch.save(whole, f"{sys.argv[1]}/whole/model.pt")
    torch.distributed.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
children = [os.fork() or (save(ranks, rank), os._exit(0)) for ranks in (1, 2, 4) for rank in range(ranks)]
sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
"""


def test_distributed_checkpoints_and_dtensor_shards_equal_the_whole(tmp_path):
    subprocess.run([sys.executable, "-c", DISTRIBUTED, tmp_path], check=True, timeout=200)
    for name in ("dcp-1", "dcp-2", "dcp-4", "ranks-1", "ranks-2", "ranks-4"):
        result = diff(tmp_path / "whole", tmp_path / name)
        assert result.equal and sum(result.compared.values()) == 6, (name, result)

    last = tmp_path / "ranks-4/model_world_size_4_rank_3.pt"
    checkpoint, plan = reader.read(last), dye.Dye(tmp_path)
    plan.add([checkpoint.leaves["cols"]], checkpoint.files)
    plan.apply(checkpoint.files)
    assert list(diff(tmp_path / "whole", tmp_path / "ranks-4").only_in_b) == [
        f"{last.name}/cols"
    ], "a replica that differs is shown"
    last.unlink()
    with pytest.raises(InputError, match="is a rank's file missing"):
        reader.read(tmp_path / "ranks-4")
    chunk = tmp_path / "dcp-2/__1_0.distcp"
    chunk.write_bytes(chunk.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"__1_0\.distcp: truncated"):
        reader.read(tmp_path / "dcp-2")
    (tmp_path / "dcp-4/.metadata").unlink()
    with pytest.raises(InputError, match="its save did not end"):
        reader.read(tmp_path / "dcp-4")


class TestHostileFiles:
    def test_a_pickle_is_never_run_and_still_compares_by_value(self, tmp_path):
        for name in "ab":
            (tmp_path / f"{name}.pt").write_bytes(f"cos\nmkdir\n(V{tmp_path}/ran-{name}\ntR.".encode())
        assert not diff(tmp_path / "a.pt", tmp_path / "b.pt").equal and not list(tmp_path.glob("ran-*"))

    @pytest.mark.parametrize(
        ("name", "data", "cause"),
        [
            ("deep.pkl", b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b".", "nested more deeply"),
            ("laughs.pkl", b"\x80\x02N" + b"2\x86" * 60 + b".", "expand to far more"),
            ("key-laughs.pkl", b"\x80\x02}N" + b"2\x86" * 60 + b"Ns.", "expand to far more"),
            ("long.pkl", b"\x80\x04\x8e" + (1 << 60).to_bytes(8, "little"), "truncated"),
            ("empty.pt", b"", "the file is empty"),
            ("pointer.pt", b"version 1\noid sha256:0\n", "a broken pickle"),
            ("huge.safetensors", (1 << 60).to_bytes(8, "little") + b"{}", "limit of 100 MiB"),
            ("deep.json", b"[" * 100_000, "nested too deeply"),
            ("twice.json", b'{"a": 1, "a": 2}', "repeats a key"),
            (
                "laughs.yaml",
                b"a0: &a0 [x]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (i + 1, i + 1, i, i) for i in range(60)),
                "expand",
            ),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_it_is_refused_with_its_name_and_cause(self, tmp_path, name, data, cause):
        (tmp_path / name).write_bytes(data)
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            reader.read(tmp_path / name)

    def test_a_view_cannot_stand_for_a_petabyte(self, tmp_path):
        torch.save(torch.ones(1).expand(1 << 48), tmp_path / "a.pt")
        with pytest.raises(InputError, match="views expand"):
            reader.read(tmp_path / "a.pt")

    def test_a_zip_bomb_is_not_inflated(self, tmp_path, monkeypatch):
        monkeypatch.setattr("qualification.checkpoints.zips.FREE_INFLATION", 1000)
        np.savez_compressed(tmp_path / "a.npz", w=np.zeros(1 << 20))
        with pytest.raises(InputError, match="inflates"):
            reader.read(tmp_path / "a.npz")

    @pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind != "json"])
    @given(data=st.data())
    @settings(max_examples=150)
    def test_damage_is_an_error_or_a_value_but_never_a_crash(self, tmp_path, kind, data):
        path = tmp_path / "state.pt"
        WRITERS[kind][0]({"w": np.ones((2, 3)), "n": np.arange(3)}, path)
        whole = bytearray(path.read_bytes())
        path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
        with pytest.raises(InputError, match=r"state\.pt"):
            reader.read(path)
        for place, byte in data.draw(
            st.lists(st.tuples(st.integers(0, len(whole) - 1), st.integers(0, 255)), min_size=1, max_size=4)
        ):
            whole[place] = byte
        path.write_bytes(whole)
        try:
            leaves = reader.read(path).leaves
        except InputError as error:
            assert "state.pt" in str(error)
        else:
            assert summarise_all(leaves).keys() == leaves.keys()
            assert not gaps.among({key: (leaf, leaf) for key, leaf in leaves.items()})
