"""Judges the `kill` scenario: each resume ends as one from a whole checkpoint does, or exits with an error."""

from qualification.core import exits
from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.io.messages import count, some
from qualification.resume import divergence, rules
from qualification.resume.arm_policy import ArmPolicy
from qualification.resume.compare import ABSENT, Difference, between_phases
from qualification.resume.kill_runs import ARM, KILLS_FILE, Kills, Point
from qualification.resume.records import PHASE_FILE, Arm, Phase, phase_name


def _places(points: list[Point]) -> str:
    return some((f"after {point.change}" for point in points), 3)


def _obstacle(folder: Folder, wholes: list[Phase]) -> Finding | None:
    for name in folder.children():
        must_succeed = not name.startswith("point-") and (folder / name).has(PHASE_FILE)
        if must_succeed and (crash := exits.problem(folder / name, "resume", f"the run {name} of the kill scenario")):
            return crash
    kills = folder.read(KILLS_FILE, Kills) if folder.has(KILLS_FILE) else Kills(0, False, [])
    if len(kills.points) > 1 and all(phase.usable for phase in wholes):
        return None
    return rules.KILL_NOT_RUN(folder.name, "no save was interrupted", actual=kills.error)


def check(policy: ArmPolicy, entry: Folder, truth: Arm) -> tuple[list[Finding], str]:
    """And what was covered."""
    folder, last = entry / ARM, truth.phases[-1].stop
    wholes = [Phase(folder / phase_name(start, last), start, last) for start in (last - 1, last - 2)]
    if obstacle := _obstacle(folder, wholes):
        return [obstacle], ""
    kills, findings = folder.read(KILLS_FILE, Kills), []
    refused, torn = [], []

    def differences(expected: Phase, phase: Phase, point: Point) -> list[Difference]:
        """The dead run's leftovers are no difference."""
        found = between_phases(policy, last, expected, phase, point.gaps)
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
            restarted = not policy.tolerances and not differences(truth.phases[0], phase, point)
            state = divergence.by_group(differences(wholes[0], phase, point))
            torn.append((point, "it started again from zero, in silence" if restarted else state))
    if torn:
        findings.append(
            rules.TORN_CHECKPOINT(
                folder.place(f"point-{torn[0][0].number}"),
                f"at {len(torn)} of {count(len(kills.points), 'point')} of a save, a kill leaves something that the"
                f" trainer resumes from wrongly, with exit status 0: {_places([point for point, _ in torn])}",
                expected="the result of resuming from a whole checkpoint, or an error",
                actual=torn[0][1],
            )
        )
    if lost := [point for point in refused if not point.intact]:
        message = f"a kill {_places(lost)} leaves no whole checkpoint, so the run is lost"
        findings.append(rules.KILL_LOSES_RUN(folder.place(f"point-{lost[0].number}"), message))
    if not kills.dyed:
        message = "with no dye, a silent restart from zero after a kill was not seen"
        findings.append(rules.KILL_NOT_DYED(folder.name, message))
    exact = len(kills.points) - len(refused) - len(torn)
    return (
        findings,
        f"killed at {len(kills.points)} of {count(kills.changes, 'point')} of a save: {exact} resumed, {len(refused)} refused",
    )
