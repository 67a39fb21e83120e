"""Runs a resume a second time, from a copy of its checkpoint whose values are slightly altered."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec

from qualification.checkpoints import gaps, reader
from qualification.checkpoints.reader import Checkpoint
from qualification.checkpoints.summary import describe, summarise, summarise_all
from qualification.checkpoints.values import Tensor
from qualification.io.messages import InputError
from qualification.resume import arms, dye, folders
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.phases import PhaseRunner
from qualification.resume.records import DYE, DYE_FILE, DyeRecord, Gaps, phase_name
from qualification.runs.run import Run

DYED_GROUPS = ("weights", "critic", "optimizer")


def run(runner: PhaseRunner, resumed: Run, variant: str = DYE, groups: Collection[str] = DYED_GROUPS) -> None:
    """After `resumed` has run, from its folder as that was remembered at its start."""
    dyed, policy = arms.variant(runner.contract, resumed, variant), ArmPolicy(runner.config)
    folder, start, stop = runner.folder_of(dyed), dyed.start, dyed.stop
    measure = "weights" in policy.tolerances and variant == DYE
    with contextlib.suppress(InputError), folders.rewound(folder, start, phase_name(start, stop, variant)) as real:
        movement = _weight_gaps(runner, policy, (folder, start), (real, stop)) if measure else {}
        record = msgspec.structs.replace(dye_checkpoint(runner, policy, folder, start, groups), movement=movement)
        if record.digests and runner.run(dyed) and measure:
            record = msgspec.structs.replace(record, gaps=_weight_gaps(runner, policy, (folder, stop), (real, stop)))
        (runner.out / dyed.name).record(DYE_FILE, record)


def gaps_between(first: Checkpoint, second: Checkpoint, keys: Collection[str] | None = None) -> Gaps:
    shared = [key for key in (first.leaves if keys is None else keys) if key in first.leaves and key in second.leaves]
    return gaps.among({key: (first.leaves[key], second.leaves[key]) for key in shared})


def _weight_gaps(runner: PhaseRunner, policy: ArmPolicy, one: tuple[Path, int], other: tuple[Path, int]) -> Gaps:
    first = runner.read(*one)
    return gaps_between(first, runner.read(*other), policy.weights({k: describe(v) for k, v in first.leaves.items()}))


def dye_checkpoint(
    runner: PhaseRunner, policy: ArmPolicy, folder: Path, step: int, groups: Collection[str]
) -> DyeRecord:
    checkpoint = runner.read(folder, step)
    if dye.unpack_archives(checkpoint.files, folder):
        checkpoint = runner.read(folder, step)
    described = {key: describe(leaf) for key, leaf in checkpoint.leaves.items()}
    runner.session.launcher.check()
    kinds = policy.groups(described)

    def wanted(key: str) -> bool:
        """An optimizer's single numbers are counters and settings, which must stay what they are."""
        moments = described[key].elements > 1 and "param_groups" not in key
        return kinds[key] in groups and described[key].floating and (kinds[key] != "optimizer" or moments)

    def digests_of(source: Checkpoint, keys: Iterable[str]) -> dict[str, str]:
        summaries = summarise_all({key: source.leaves[key] for key in keys}, runner.session.launcher.check)
        return {key: summary.digest for key, summary in summaries.items()}

    clean = digests_of(checkpoint, filter(wanted, described))
    plan, files = dye.Dye(folder), dict(checkpoint.files)
    plan.add([checkpoint.leaves[key] for key in clean], files)
    digests = set(clean.values())
    for copy in _copies(folder, checkpoint):
        plan.add([leaf for leaf in copy.leaves.values() if summarise(leaf).digest in digests], copy.files)
        files |= copy.files
    plan.apply(files)
    after = digests_of(runner.read(folder, step), clean)
    changed = [key for key in clean if after[key] != clean[key]]
    return DyeRecord(sorted({after[key] for key in changed}), sum(kinds[key] == "weights" for key in changed))


def _copies(folder: Path, checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """Other files that hold nothing but this step's tensors, such as a `last.pt` that the trainer really resumes from.

    Older checkpoints and initial weights stay clean, so that falling back on one leaves no mark.
    """
    files = {path.resolve() for path in checkpoint.files}
    sizes = [path.stat().st_size for path in files]
    known: set[str] = set()
    for path in sorted(folder.rglob("*")):
        if path.is_symlink() or not path.is_file() or path in files or path.suffix == ".distcp":
            continue
        with contextlib.suppress(InputError):
            if path.name != ".metadata" and path.stat().st_size > 2 * sum(sizes) + 4096:
                continue
            dye.unpack_archives([path], folder)
            other = reader.read(path.parent if path.name == ".metadata" else path)
            tensors = [leaf for leaf in other.leaves.values() if isinstance(leaf, Tensor) and leaf.dtype.floating]
            known = known or {summarise(leaf).digest for leaf in checkpoint.leaves.values() if tensors}
            if tensors and all(summarise(tensor).digest in known for tensor in tensors):
                yield other
