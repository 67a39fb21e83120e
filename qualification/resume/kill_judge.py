"""Judges the `kill` scenario: each resume ends as one from a whole checkpoint does, or exits with an error."""

from qualification.core import exits
from qualification.core.findings import Finding, fail, incomplete, note, warn
from qualification.core.folder import Folder
from qualification.io.words import count, some
from qualification.resume import divergence
from qualification.resume.compare import ABSENT, Difference, between_snapshots
from qualification.resume.kill_runs import ARM, KILLS_FILE, Kills, Point
from qualification.resume.records import PHASE_FILE, Arm, Phase, phase_name
from qualification.resume.roles import Rules


def _places(points: list[Point]) -> str:
    return some((f"after {point.change}" for point in points), 3)


def _obstacle(folder: Folder, wholes: list[Phase]) -> Finding | None:
    for name in folder.children():
        own = not name.startswith("point-") and (folder / name).has(PHASE_FILE)
        if own and (crash := exits.problem(folder / name, "resume", f"the run {name} of the kill scenario")):
            return crash
    kills = folder.read(KILLS_FILE, Kills) if folder.has(KILLS_FILE) else Kills(0, False, [])
    if len(kills.points) > 1 and all(phase.usable for phase in wholes):
        return None
    hint = "The save must be written under {out}, on this host, by the command or a process that it starts."
    return incomplete("resume.kill-not-run", folder.name, "no save was interrupted", actual=kills.error, hint=hint)


def check(rules: Rules, entry: Folder, truth: Arm) -> tuple[list[Finding], str]:
    """And what was covered."""
    folder, last = entry / ARM, truth.phases[-1].stop
    wholes = [Phase(folder / phase_name(start, last), start, last) for start in (last - 1, last - 2)]
    if obstacle := _obstacle(folder, wholes):
        return [obstacle], ""
    kills, findings = folder.read(KILLS_FILE, Kills), []
    refused, torn = [], []

    def differences(expected: Phase, phase: Phase, point: Point) -> list[Difference]:
        """The dead run's leftovers are no difference."""
        found = between_snapshots(rules, last, expected.snapshots[last], phase.snapshots[last], point.gaps)
        return [d for d in found if d.group != "logs" and not d.tolerated and d.expected != ABSENT]

    for point in kills.points:
        phase = Phase(folder / f"point-{point.number}", point.start, last)
        if stopped := exits.unfinished(phase.folder, "resume", f"the resume from a kill after {point.change}"):
            findings.append(stopped)
        elif phase.exit.status:
            refused.append(point)
        elif not phase.usable:
            torn.append((point, "it exited 0 without a readable last checkpoint"))
        elif all(differences(whole, phase, point) for whole in wholes):
            restarted = not rules.tolerances and not differences(truth.phases[0], phase, point)
            state = divergence.by_group(differences(wholes[0], phase, point))
            torn.append((point, "it started again from zero, in silence" if restarted else state))
    if torn:
        findings.append(
            fail(
                "resume.torn-checkpoint",
                folder.place(f"point-{torn[0][0].number}"),
                f"at {len(torn)} of {count(len(kills.points), 'point')} of a save, a kill leaves something that the"
                f" trainer resumes from wrongly, with exit status 0: {_places([point for point, _ in torn])}",
                expected="the result of resuming from a whole checkpoint, or an error",
                actual=torn[0][1],
                hint="Write to a temporary name, rename it last, and treat a missing or unreadable part as an error.",
            )
        )
    if lost := [point for point in refused if not point.intact]:
        message = f"a kill {_places(lost)} leaves no whole checkpoint, so the run is lost"
        hint = "Keep the old checkpoint until the new one is whole."
        findings.append(warn("resume.kill-loses-run", folder.place(f"point-{lost[0].number}"), message, hint=hint))
    if not kills.dyed:
        findings.append(
            note(
                "resume.kill-not-dyed", folder.name, "with no dye, a silent restart from zero after a kill was not seen"
            )
        )
    exact = len(kills.points) - len(refused) - len(torn)
    return (
        findings,
        f"killed at {len(kills.points)} of {count(kills.changes, 'point')} of a save: {exact} resumed, {len(refused)} refused",
    )
