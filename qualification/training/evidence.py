"""Gives the checks an entry's plan and the runs in its folder."""

from pathlib import Path

from qualification.checks.check import Ending, Evidence, Request, WrittenTwin
from qualification.checks.layout import SETUP_FILE, Setup
from qualification.core.command import Exit
from qualification.core.folder import Folder
from qualification.core.session import EXIT_FILE, LOG_FILE
from qualification.history.stored import Histories
from qualification.training import endings
from qualification.training.config import Config, with_another_seed


def _request(config: Config, shared: Path) -> Request:
    command, resume = config.commands(shared)
    twins = {
        name: WrittenTwin(twin.name or name, twin.command or command, twin.python, twin.env)
        for name, twin in config.twins.items()
    }
    reseeded = with_another_seed(command) or ()
    return Request(
        command,
        config.updates,
        resume if config.resumes else (),
        reseeded,
        twins,
        config.must_repeat,
        objective=config.objective.intention if config.objective else None,
        reward=config.reward or "",
        max_policy_lag=config.max_policy_lag,
    )


def evidence_of(
    config: Config, folder: Folder, shared: Path = Path("<work>"), histories: Histories | None = None
) -> Evidence:
    """`shared` holds the reference trainer. It matters only to runs that are yet to be made."""

    def read_ending(name: str, may_idle: bool) -> Ending:
        history, problem = endings.ending(folder, name, may_idle, histories)
        run = folder / name
        command_line = run.read(EXIT_FILE, Exit).shell_line if run.has(EXIT_FILE) else ""
        return Ending(history, problem, command_line, run.place(LOG_FILE))

    return Evidence(_request(config, shared), lambda: folder.read(SETUP_FILE, Setup), read_ending)
