"""Runs the arms. A split arm also runs each of its resumes a second time, from a dyed copy."""

import contextlib
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec

from qualification.checkpoints import gaps, reader
from qualification.checkpoints.reader import Checkpoint
from qualification.checkpoints.summary import describe, summarise, summarise_all
from qualification.checkpoints.values import Tensor
from qualification.core.chains import Chain, arm_name
from qualification.core.folder import Recorder
from qualification.io.messages import InputError
from qualification.resume import dye
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.phases import FIRST_SEED, SECOND_SEED, PhaseRunner
from qualification.resume.records import CONTINUOUS, DYE, DyeRecord, Gaps, phase_name

DYED_GROUPS = ("weights", "critic", "optimizer")
DYE_FILE = "dye.json"


def run_unbroken(runner: PhaseRunner, name: str, out: Recorder) -> None:
    seed = FIRST_SEED if name == CONTINUOUS else SECOND_SEED
    runner.run(runner.folder(name), 0, runner.config.updates, seed, out / name / phase_name(0, runner.config.updates))


def seed_of(chain: Chain, start: int) -> str:
    """The seeds alternate, so that no phase shares one with the phase that wrote its checkpoint."""
    return FIRST_SEED if (0, *chain).index(start) % 2 else SECOND_SEED


def run_split(runner: PhaseRunner, chain: Chain, out: Recorder, dyed: bool = True) -> None:
    folder, out = runner.folder(arm_name(chain)), out / arm_name(chain)
    for start, stop in zip((0, *chain), (*chain, runner.config.updates), strict=True):
        if start and dyed:
            copy_folder(folder, saved_at(folder, start))
        if not runner.run(folder, start, stop, seed_of(chain, start), out / phase_name(start, stop)):
            return
        if start and dyed:
            run_dyed(runner, chain, start, stop, out, DYE, DYED_GROUPS)


@contextlib.contextmanager
def rewound(folder: Path, start: int, variant: str) -> Iterator[Path]:
    """Puts a copy of the arm's folder as it was at a split in its place, and yields where the real one waits.

    The copy runs under the real path because a trainer may have noted where its checkpoint is, in a link or a file.
    """
    real = folder.with_name(f"{folder.name}.real")
    folder.rename(real)
    try:
        copy_folder(saved_at(folder, start), folder)
        yield real
    finally:
        if folder.exists():
            shutil.rmtree(kept := folder.with_name(f"{folder.name}.{variant}"), ignore_errors=True)
            folder.rename(kept)
        real.rename(folder)


def undo_rewind(folder: Path) -> None:
    """After a process was killed inside `rewound`."""
    if (real := folder.with_name(f"{folder.name}.real")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        real.rename(folder)


def run_dyed(
    runner: PhaseRunner, chain: Chain, start: int, stop: int, out: Recorder, variant: str, groups: Collection[str]
) -> None:
    folder, name, policy = runner.folder(arm_name(chain)), phase_name(start, stop, variant), ArmPolicy(runner.config)
    measure = "weights" in policy.tolerances and variant == DYE
    with contextlib.suppress(InputError), rewound(folder, start, name) as real:
        movement = _weight_gaps(runner, policy, (folder, start), (real, stop)) if measure else {}
        record = msgspec.structs.replace(dye_checkpoint(runner, policy, folder, start, groups), movement=movement)
        if record.digests and runner.run(folder, start, stop, seed_of(chain, start), out / name) and measure:
            record = msgspec.structs.replace(record, gaps=_weight_gaps(runner, policy, (folder, stop), (real, stop)))
        (out / name).record(DYE_FILE, record)


def gaps_between(first: Checkpoint, second: Checkpoint, keys: Collection[str] | None = None) -> Gaps:
    shared = [key for key in (first.leaves if keys is None else keys) if key in first.leaves and key in second.leaves]
    return gaps.among({key: (first.leaves[key], second.leaves[key]) for key in shared})


def _weight_gaps(runner: PhaseRunner, policy: ArmPolicy, one: tuple[Path, int], other: tuple[Path, int]) -> Gaps:
    first = runner.read(*one)
    return gaps_between(first, runner.read(*other), policy.weights({k: describe(v) for k, v in first.leaves.items()}))


def saved_at(folder: Path, step: int) -> Path:
    return folder.with_name(f"{folder.name}.at-{step}")


def copy_folder(source: Path, target: Path) -> None:
    def special(folder: str, names: list[str]) -> list[str]:
        modes = {name: Path(folder, name).lstat().st_mode for name in names}
        return [
            name for name, mode in modes.items() if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))
        ]

    shutil.copytree(source, target, symlinks=True, ignore=special)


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
    own = {path.resolve() for path in checkpoint.files}
    sizes = [path.stat().st_size for path in own]
    known: set[str] = set()
    for path in sorted(folder.rglob("*")):
        if path.is_symlink() or not path.is_file() or path in own or path.suffix == ".distcp":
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
