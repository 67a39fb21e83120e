"""Carries out many runs in sandboxes: each child after its parent and in its workspace, and the others side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from qualification.core import exits
from qualification.core.session import LOG_FILE
from qualification.runs.executor import Executor
from qualification.runs.run import Run
from qualification.runs.workspace import Workspace

NewWorkspace = Callable[[], AbstractContextManager[Workspace]]


def lines_of_descent(runs: Sequence[Run]) -> list[list[Run]]:
    """Each is a run without a parent, then its child, and so on. A parent must be listed before its child."""
    lines: list[list[Run]] = []
    by_last_name: dict[str, list[Run]] = {}
    for run in runs:
        if not run.parent:
            lines.append(line := [])
        elif run.parent.name in by_last_name:
            line = by_last_name.pop(run.parent.name)
        else:
            raise ValueError(f"{run.name} needs the disk of {run.parent.name}, which is gone or has another child")
        line.append(run)
        by_last_name[run.name] = line
    return lines


def run_all(
    executor: Executor, runs: Sequence[Run], new_workspace: NewWorkspace, progressed: Callable[[], None]
) -> None:
    """`progressed` is called after each line of descent, unless the evidence may be spoilt by a clash of ports."""

    def crowded() -> bool:
        logs = executor.out.path.rglob(LOG_FILE)
        return not executor.alone and any(exits.PORT_TAKEN.search(log.read_bytes()) for log in logs)

    def run_line(line: list[Run]) -> None:
        with new_workspace() as workspace:
            for run in line:
                history, _ = executor.in_sandbox(run, workspace, continued=run is not line[-1])
                if not history.stopped:
                    break
        if not crowded():
            progressed()

    with ThreadPoolExecutor(1 if executor.alone else executor.session.launcher.jobs) as pool:
        list(pool.map(run_line, lines_of_descent(runs)))
    if crowded():
        executor.session.say("two runs wanted the same port; starting them again, one at a time")
        executor.alone = True
        run_all(executor, runs, new_workspace, progressed)
