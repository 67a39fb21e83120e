"""Runs the `kill` scenario: resumes from the folder as a kill at several points of a save would have left it.

The save is that of the last update but one, in a run resumed from a dyed checkpoint. The dye tells a resume that found
the older checkpoint from one that started again from zero, which would otherwise end the same.
"""

import contextlib
import json
import re
from collections import Counter
from pathlib import Path

import msgspec

from qualification.core.command import Watch
from qualification.io.messages import InputError
from qualification.resume import arms, dyed_runs, folders
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.phases import PhaseRunner
from qualification.resume.records import Gaps, Snapshot
from qualification.runs.run import FIRST_HASHES, OTHER_HASHES, Run

ARM, KILLS_FILE = "kill", "kills.json"
_LOG = re.compile(r"\.(?:log|jsonl|csv|tsv|out)$|tfevents|(?:^|[/_.-])logs?(?:[/_.-]|$)")


class Point(msgspec.Struct, frozen=True):
    number: int
    change: str
    """The last thing that the save did."""
    start: int
    """The newest step whose checkpoint path exists."""
    intact: list[int]
    gaps: Gaps = {}


class Kills(msgspec.Struct, frozen=True):
    changes: int
    dyed: bool
    points: list[Point]
    error: str = ""


def choose(changes: list[str], limit: int) -> tuple[int, ...]:
    """Up to half go to what publishes or retires a checkpoint, and the rest are spread over the writing. None to logs."""

    def spread(numbers: list[int], wanted: int) -> list[int]:
        wanted = min(wanted, len(numbers))
        return [numbers[(2 * place + 1) * len(numbers) // (2 * wanted)] for place in range(wanted)]

    def is_log(path: str) -> bool:
        return bool(_LOG.search(path)) and (times[f"closing {path}"] > 1 or "/" not in path or path.endswith(".log"))

    times = Counter(changes)
    everything = [number for number, change in enumerate(changes) if not is_log(change.partition(" ")[2])]
    # Many trainers save their last step twice. Only the first time can a file be missing.
    firsts = sorted({changes[number]: number for number in reversed(everything)}.values())
    everything = (
        firsts if len(firsts) >= limit else firsts + spread(sorted({*everything} - {*firsts}), limit - len(firsts))
    )
    decisive = spread([n for n in everything if changes[n].startswith("renaming") or "/" not in changes[n]], limit // 2)
    return tuple(sorted(decisive + spread([n for n in everything if n not in decisive], limit - len(decisive))))


class _Watched(msgspec.Struct, frozen=True):
    """What probes/freezer.py saw of a run."""

    changes: list[str]
    error: str


def _watch(runner: PhaseRunner, run: Run, results: Path, copy_at: tuple[int, ...] = ()) -> _Watched | None:
    folder = runner.folder_of(run)
    if not runner.run(run, watch=Watch(str(folder), (str(runner.contract.trace_in(folder)),), str(results), copy_at)):
        return None
    return msgspec.convert(json.loads((results / "changes.json").read_bytes()), _Watched)


def _snapshot(runner: PhaseRunner, folder: Path, step: int) -> Snapshot | None:
    with contextlib.suppress(InputError):
        return None if runner.absent(folder, step) else runner.snapshot(runner.read(folder, step))
    return None


def _gaps(runner: PhaseRunner, finished: Path, number: int) -> Gaps:
    """Between the run that was never killed and the one that has just resumed from a point."""
    moved, last = runner.folder(ARM).rename(runner.folder(f"{ARM}.point-{number}")), runner.config.updates
    with contextlib.suppress(InputError):
        return dyed_runs.gaps_between(runner.read(finished, last), runner.read(moved, last))
    return {}


def run(runner: PhaseRunner) -> None:
    """Every run is in the arm's one folder, whose path the trainer may have noted in a link or a file."""
    config, contract, folder, policy = runner.config, runner.contract, runner.folder(ARM), ArmPolicy(runner.config)
    last = config.updates
    older = arms.phase(contract, ARM, last - 2, FIRST_HASHES)
    newer = arms.phase(contract, ARM, last - 1, OTHER_HASHES, older)

    if not runner.run(older) or runner.absent(folder, older.stop):
        return
    dyed = False
    if not config.accept_dye_refusal:
        dyed = dyed_runs.dye_checkpoint(runner, policy, folder, older.stop, ("weights",)).weights > 0
    whole = {older.stop: _snapshot(runner, folder, older.stop)}
    folders.remember(folder, older.stop)

    # The two right endings, from each whole checkpoint. The first of these runs also counts the save's changes.
    if not (counted := _watch(runner, newer, runner.session.scratch())):
        return
    whole[newer.stop] = _snapshot(runner, folder, newer.stop)
    runner.run(arms.phase(contract, ARM, last, FIRST_HASHES, newer))
    finished = folder.rename(runner.folder(f"{ARM}.finished"))
    folders.restore(folder, older.stop)
    runner.run(arms.phase(contract, ARM, last, OTHER_HASHES, older))

    folders.restore(folder, older.stop)
    chosen, images = choose(counted.changes, config.kill_points), runner.session.scratch()
    if not (watched := _watch(runner, arms.variant(contract, newer, "copied"), images, chosen)):
        return
    points = []
    for number in chosen:
        if watched.error or not (images / str(number)).exists():
            continue
        folders.copy(images / str(number), folder)
        intact = [step for step, stored in whole.items() if stored and _snapshot(runner, folder, step) == stored]
        parent = older if runner.absent(folder, newer.stop) else newer
        succeeded = runner.run(contract.run(f"{ARM}/point-{number}", last, FIRST_HASHES, parent))
        gaps = _gaps(runner, finished, number) if succeeded and policy.tolerances else {}
        points.append(Point(number, watched.changes[number], parent.stop, intact, gaps))
    (runner.out / ARM).record(KILLS_FILE, Kills(len(watched.changes), dyed, points, watched.error))
