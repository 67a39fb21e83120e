"""Runs the `kill` scenario: resumes from the folder as a kill at several points of a save would have left it.

The save is that of the last update but one, in a run resumed from a dyed checkpoint. The dye tells a resume that found
the older checkpoint from one that started again from zero, which would otherwise end the same.
"""

import contextlib
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import msgspec

from qualification.core.command import Watch
from qualification.core.folder import Recorder
from qualification.io.messages import InputError
from qualification.resume import arms
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.phases import FIRST_SEED, SECOND_SEED, PhaseRunner
from qualification.resume.records import Gaps, Snapshot, phase_name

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


def _restore(image: Path, folder: Path) -> None:
    """Under the arm's own path, which the trainer may have noted in a link or a file."""
    shutil.rmtree(folder, ignore_errors=True)
    arms.copy_folder(image, folder)


def _watched(
    runner: PhaseRunner, out: Recorder, older: int, copy_at: tuple[int, ...]
) -> tuple[Path, list[str], str] | None:
    folder, results = runner.folder(ARM), runner.session.scratch()
    watch = Watch(str(folder), (str(runner.contract.trace_in(folder)),), str(results), copy_at)
    if not runner.run(folder, older, older + 1, SECOND_SEED, out, watch=watch):
        return None
    seen = json.loads((results / "changes.json").read_bytes())
    return results, seen["changes"], seen["error"]


def _snapshot(runner: PhaseRunner, folder: Path, step: int) -> Snapshot | None:
    with contextlib.suppress(InputError):
        return None if runner.absent(folder, step) else runner.snapshot(runner.read(folder, step))
    return None


def run(runner: PhaseRunner, out: Recorder) -> None:
    config, folder, out = runner.config, runner.folder(ARM), out / ARM
    older, newer, last = config.updates - 2, config.updates - 1, config.updates
    if not runner.run(folder, 0, older, FIRST_SEED, out / phase_name(0, older)) or runner.absent(folder, older):
        return
    policy = ArmPolicy(config)
    dyed = (
        not config.accept_dye_refusal and arms.dye_checkpoint(runner, policy, folder, older, ("weights",)).weights > 0
    )
    whole = {older: _snapshot(runner, folder, older)}
    arms.copy_folder(folder, before := runner.folder(f"{ARM}.before"))
    if not (counted := _watched(runner, out / phase_name(older, newer), older, ())):
        return
    whole[newer] = _snapshot(runner, folder, newer)
    runner.run(folder, newer, last, FIRST_SEED, out / phase_name(newer, last))
    folder.rename(finished := runner.folder(f"{ARM}.finished"))
    _restore(before, folder)
    runner.run(folder, older, last, SECOND_SEED, out / phase_name(older, last))
    _restore(before, folder)
    chosen = choose(counted[1], config.kill_points)
    if not (watched := _watched(runner, out / phase_name(older, newer, "copied"), older, chosen)):
        return
    images, changes, error = watched
    points = []
    for number in (number for number in chosen if (images / str(number)).exists() and not error):
        _restore(images / str(number), folder)
        intact = [step for step, stored in whole.items() if stored and _snapshot(runner, folder, step) == stored]
        start, gaps = older if runner.absent(folder, newer) else newer, {}
        if runner.run(folder, start, last, FIRST_SEED, out / f"point-{number}") and policy.tolerances:
            with contextlib.suppress(InputError):
                folder.rename(moved := runner.folder(f"{ARM}.point-{number}"))
                gaps = arms.gaps_between(runner.read(finished, last), runner.read(moved, last))
        points.append(Point(number, changes[number], start, intact, gaps))
    out.record(KILLS_FILE, Kills(len(changes), dyed, points, error))
