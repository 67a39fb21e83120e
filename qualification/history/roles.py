"""What each process of a run is, going by what it did and never by a name."""

from collections import Counter
from collections.abc import Sequence

from qualification.history import joining
from qualification.history.records import Observed, Process, Role


def _of_work(process: Process, trains_on_samples: bool, vocabularies: set[int]) -> list[Role]:
    """`vocabularies` are those that the run's samplers drew from."""
    roles = []
    if trains_on_samples:
        roles.append(Role.ACTOR)
    if process.updates and any(batch.outputs == 1 for batch in process.batches):
        roles.append(Role.CRITIC)
    if process.updates and not roles:
        roles.append(Role.TRAINER)
    if process.rollouts or any(update.sampled for update in process.updates):
        roles.append(Role.SAMPLER)
    if roles:
        return roles
    if process.backward:
        return [Role.GRADIENTS]
    if vocabularies.intersection(process.scored_widths):
        return [Role.REFERENCE]
    if process.ran_model:
        return [Role.SCORER]
    if process.drives or process.loop:
        return [Role.DRIVER]
    return [Role.LOADER] if process.loads_for_parent else []


def measure(run: Observed) -> None:
    """Gives each process its roles."""
    actors = {id(joined.trainer) for joined in joining.join(run)}
    vocabularies = {width for process in run.processes for width in process.drawn_widths}
    for process in run.processes:
        process.roles = _of_work(process, id(process) in actors, vocabularies)
    for process in [process for process in run.processes if process.roles]:
        while process.parent is not None:
            process = run.processes[process.parent]
            process.roles = process.roles or [Role.DRIVER]
    for process in run.processes:
        process.roles = process.roles or [Role.OTHER]


def form_teams(trainers: Sequence[Process]) -> None:
    """Tells apart the processes that have one rank and train different models. They are given in order of their start.

    The numbers must be the same in each run of a command, whichever process happened to start first.
    """

    def order(process: Process) -> tuple[object, ...]:
        names, shapes = ([getattr(each, key) for each in process.parameters] for key in ("name", "shape"))
        return list(Role).index(process.roles[0]), names, shapes, process.parent or 0

    teams: dict[tuple[int, int], list[Process]] = {}
    taken = Counter[tuple[int, int]]()
    for process in sorted(trainers, key=order):
        seat = (process.world, process.rank or 0)
        teams.setdefault((process.world, taken[seat]), []).append(process)
        taken[seat] += 1
    # The stages of a pipeline differ in what they are seen to do, and their first role stands for all.
    titles = [min((member.roles[0] for member in team), key=list(Role).index) for team in teams.values()]
    for number, (title, team) in enumerate(zip(titles, teams.values(), strict=True)):
        for member in team if len(teams) > 1 else ():
            member.team = f"the {title}" if titles.count(title) == 1 else f"{title} {titles[: number + 1].count(title)}"
