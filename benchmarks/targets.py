"""One function for each speed target. Each gets an empty scratch folder."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.check_targets import check, ledger, tensors, warm
from benchmarks.data_targets import grader, prep
from benchmarks.observer_targets import observer
from benchmarks.scale_targets import data, keys, trace
from benchmarks.stack_targets import verl
from benchmarks.timing import FRAMEWORKS, OURS, QUALIFY, Row, against, peak_megabytes, race, run, within

MIB = 1 << 20
_WRITE_CHECKPOINT = """
import shutil, sys, torch
one, other, gibibytes = sys.argv[1:]
torch.save({f"layer.{n}.weight": torch.rand(2048, 2048) for n in range(64 * int(gibibytes))}, one)
shutil.copy(one, other)
"""
_TORCH_EQUAL = """
import sys, torch
a, b = (torch.load(path, mmap=True) for path in sys.argv[1:])
sys.exit(not all(torch.equal(a[key], b[key]) for key in a))
"""


def _run_into(bundle: Path, *arguments: str | Path) -> Callable[[], float]:
    def side() -> float:
        shutil.rmtree(bundle, ignore_errors=True)
        return run([QUALIFY, "run", "--out", bundle, *arguments])

    return side


def start(scratch: Path) -> Iterator[Row]:
    (seconds,) = race(lambda: run([QUALIFY, "--help"]), rounds=15)
    yield within("`qualify --help`", seconds, 0.2)


def cpu(scratch: Path) -> Iterator[Row]:
    (seconds,) = race(_run_into(scratch / "bundle", "--stage", "cpu"), rounds=1)
    yield within("`run --stage cpu`, this repository's plan", seconds, 20)


def resume(scratch: Path) -> Iterator[Row]:
    (plan := scratch / "empty.toml").touch()
    arguments = ("--plan", plan, "--stage", "resume")
    sides = _run_into(scratch / "warm", *arguments), _run_into(scratch / "cold", *arguments, "--cold")
    warm, cold = race(*sides, rounds=3)
    snapshots = [
        {path.relative_to(scratch / side): path.read_bytes() for path in (scratch / side).rglob("snapshot-*.json")}
        for side in ("warm", "cold")
    ]
    if not snapshots[0] or snapshots[0] != snapshots[1]:
        raise SystemExit("the warm and the cold run have other snapshots")
    yield against("`resume`, four objectives, warm", warm, "`--cold`, with equal snapshots", cold, 0.25)
    yield within("`resume`, four objectives, in seconds", warm, 15)


def drill(scratch: Path) -> Iterator[Row]:
    yield within("`drill`, one round", run([QUALIFY, "drill"], scratch), 300)


def diff(scratch: Path) -> Iterator[Row]:
    pair = [scratch / "a.pt", scratch / "b.pt"]
    run([OURS / "python", "-c", _WRITE_CHECKPOINT, *pair, "1"])
    ours, peer = race(lambda: run([QUALIFY, "diff", *pair]), lambda: run([OURS / "python", "-c", _TORCH_EQUAL, *pair]))
    yield against("`diff`, two checkpoints of 1 GiB", ours, "`torch.load(mmap=True)` and `torch.equal`", peer, 0.35)
    yield within("`diff`, memory at 1 GiB", peak_megabytes([QUALIFY, "diff", *pair]), 300, "MB")
    run([OURS / "python", "-c", _WRITE_CHECKPOINT, *pair, "10"])
    run([QUALIFY, "diff", *pair])
    yield within("`diff`, memory at 10 GiB", peak_megabytes([QUALIFY, "diff", *pair]), 300, "MB")


def unequal(scratch: Path) -> Iterator[Row]:
    pair = [scratch / "a.pt", scratch / "b.pt"]
    run([OURS / "python", "-c", _WRITE_CHECKPOINT, *pair, "1"])
    run([OURS / "python", "-c", _WRITE_CHECKPOINT, other := scratch / "c.pt", scratch / "d.pt", "1"])
    ours, equal = race(lambda: run([QUALIFY, "diff", pair[0], other], status=1), lambda: run([QUALIFY, "diff", *pair]))
    yield against("`diff`, when every value differs", ours, "equal files", equal, 3)


def native(scratch: Path) -> Iterator[Row]:
    (plan := scratch / "empty.toml").touch()
    ours = _run_into(scratch / "bundle", "--plan", plan, "--stage", "native", "--python", FRAMEWORKS / "python")
    ours()
    audit = json.loads((scratch / "bundle/stages/native/audit.json").read_bytes())
    libraries = [opened["path"] for opened in audit["opened"] if opened["origin"] == "environment"]
    seconds, peer = race(ours, lambda: run(["ldd", "-r", *libraries]))
    yield against(
        "`native`, the whole run on torch, Ray and Transformers",
        seconds,
        f"`ldd -r` on its {len(libraries)} libraries",
        peer,
        0.7,
    )


def _bundle(scratch: Path, files: int, size: int) -> Path:
    """A real bundle, whose one test moves the bulk into it before it is sealed."""
    bundle, bulk = scratch / f"bundle-{files}", scratch / "bulk"
    for number in range(files):
        (folder := bulk / str(number // 1000)).mkdir(parents=True, exist_ok=True)
        (folder / str(number)).write_bytes(os.urandom(size))
    (plan := scratch / "plan.toml").write_text(f"[[tests]]\ncommand = {json.dumps(['mv', str(bulk), str(bundle)])}\n")
    run([QUALIFY, "run", "--plan", plan, "--out", bundle])
    return bundle


def verify(scratch: Path) -> Iterator[Row]:
    bundle, signer = _bundle(scratch, 64, 32 * MIB), [FRAMEWORKS / "python", "-m", "model_signing"]
    private, public, signature = scratch / "key.pem", scratch / "key.pub", scratch / "model.sig"
    run(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", private])
    run(["openssl", "ec", "-in", private, "-pubout", "-out", public])
    run([*signer, "sign", "key", "--private_key", private, "--signature", signature, bundle])
    ours, stock, signing = race(
        lambda: run([QUALIFY, "verify", bundle]),
        lambda: run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], bundle),
        lambda: run([*signer, "verify", "key", "--public_key", public, "--signature", signature, bundle]),
    )
    yield against("`verify`, 2 GiB, against stock tools", ours, "`sha256sum -c`", stock, 0.22)
    yield against("`verify`, 2 GiB, against OpenSSF", ours, "`model-signing`", signing, 1)


def files(scratch: Path) -> Iterator[Row]:
    small, large = _bundle(scratch, 10_000, 1024), _bundle(scratch, 100_000, 1024)
    few, many = race(lambda: run([QUALIFY, "verify", small]), lambda: run([QUALIFY, "verify", large]), rounds=3)
    yield against("`verify`, 100,000 files", many, "10,000 files", few, 10)


TARGETS = {
    target.__name__: target
    for group in (
        (start, cpu, check, tensors, verl, warm, ledger, observer, resume, trace, keys, drill),
        (diff, unequal, native, verify, files, data, prep, grader),
    )
    for target in group
}
