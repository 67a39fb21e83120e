"""A campaign's folder, on a file system that every node shares. It outlives an interrupted run.

job.json                               what to do
records/                               becomes the stage's folder in the bundle
  objectives/OBJECTIVE/                the resume check's own records, or the training check's
  attempts/OBJECTIVE/STEP-N/           every try of every step, whether or not it ended
  sittings/N/                          each reservation of resources: nodes, services, the SLURM job
checkpoints/OBJECTIVE/
"""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from qualification.core.catalogue import Rule
from qualification.core.folder import Folder, Recorder
from qualification.core.redactor import Redactor
from qualification.core.subject import Interpreter
from qualification.stages.campaign.config import Config

FORMAT = 1
JOB_FILE, ATTEMPT_FILE, DONE_FILE, RESERVATION_FILE = "job.json", "attempt.json", "done.json", "sitting.json"
NODE_FILE, WORKERS_FILE, INPUTS_FILE = "node.json", "workers.json", "inputs.json"
OBJECTIVES, ATTEMPTS, RESERVATIONS, NODES = "objectives", "attempts", "sittings", "nodes"
CRASHED_FILE = "crashed.json"
SPENT_FILE, OBSTACLE_FILE = "gpu-hours.json", "obstacle.json"

T = TypeVar("T")


class Needs(msgspec.Struct, frozen=True):
    """Of one objective, in bytes."""

    disk: int = 0
    memory: int = 0
    gpu_memory: int = 0
    engine_memory: int = 0
    on_disk: int = 0
    """What an earlier run has written, which counts as room."""


class Job(msgspec.Struct, frozen=True):
    """It holds no secret's value. Those travel in the environment, and `secrets` names them."""

    format: int
    folder: str
    config: Config
    harness: str
    python: str
    cwd: str
    env: dict[str, str]
    secrets: list[str]
    model: str
    prompts: str
    needs: Needs
    interpreter: Interpreter
    fresh_caches: bool

    @property
    def path(self) -> Path:
        return Path(self.folder)

    @property
    def records(self) -> Recorder:
        return Recorder(Folder(self.path / "records"), Redactor())

    def worker(self, *arguments: object) -> list[str]:
        return [self.harness, "-P", "-m", "qualification.stages.campaign.worker", self.folder, *map(str, arguments)]


class Gpu(msgspec.Struct, frozen=True):
    uuid: str
    name: str
    bytes: int
    peak_bytes: int = 0


class Node(msgspec.Struct, frozen=True):
    host: str
    pid: int
    python: str
    packages: dict[str, str]
    processor: str
    cores: int
    memory: int
    disk: int
    missing: list[str]
    driver: str = ""
    gpus: list[Gpu] = []
    why: str = ""
    """Why there is no GPU."""


class Pause(msgspec.Struct, frozen=True):
    held: int
    freed: int
    before: str
    after: str


class Worker(msgspec.Struct, frozen=True):
    """What probes/witness.py recorded."""

    role: str
    host: str
    pid: int
    python: str
    driver: str
    gpus: list[Gpu]
    packages: dict[str, str]
    peak_bytes: int
    seconds: dict[str, float] = {}
    offload: list[Pause] = []
    own_python: str = ""
    """The interpreter that the program itself chose for it, as by Ray's `py_executable`."""


class Attempt(msgspec.Struct, frozen=True):
    """`running` is what remains if the conductor itself was lost."""

    reservation: int = msgspec.field(name="sitting")
    outcome: Literal["running", "done", "crashed", "lost", "interrupted", "over budget"] = "running"
    detail: str = ""


class Reservation(msgspec.Struct, frozen=True):
    side_by_side: int = 0
    gpus_each: int = 0
    slurm_name: str = ""


class Obstacle(msgspec.Struct, frozen=True):
    """Why a campaign could not start or go on."""

    rule: str
    where: str
    message: str
    hint: str = ""
    detail: str = ""


class Blocked(Exception):
    def __init__(self, rule: Rule, where: object, message: str, hint: str = "", detail: str = "") -> None:
        self.obstacle = Obstacle(rule.id.partition(".")[2], str(where), message, hint, detail)


def numbered(folder: Folder, prefix: str = "") -> list[Folder]:
    """The children named PREFIX1, PREFIX2 and so on, in order."""
    numbers = [
        int(rest) for name in folder.children() if name.startswith(prefix) and (rest := name[len(prefix) :]).isdigit()
    ]
    return [folder / f"{prefix}{number}" for number in sorted(numbers)]


def attempts(records: Folder, objective: str, step: str) -> list[Folder]:
    return [attempt for attempt in numbered(records / ATTEMPTS / objective, f"{step}-") if attempt.has(ATTEMPT_FILE)]


def reservations(records: Folder) -> list[Reservation]:
    return [
        reservation.read(RESERVATION_FILE, Reservation)
        for reservation in numbered(records / RESERVATIONS)
        if reservation.has(RESERVATION_FILE)
    ]


def spent(records: Folder) -> float:
    return sum(
        reservation.read(SPENT_FILE, float)
        for reservation in numbered(records / RESERVATIONS)
        if reservation.has(SPENT_FILE)
    )


def outcome(records: Folder, objective: str, step: str) -> str:
    """Of the step's last try. A worker that finished is believed, even if the conductor did not live to hear it."""
    if not (tries := attempts(records, objective, step)):
        return ""
    return tries[-1].read(DONE_FILE if tries[-1].has(DONE_FILE) else ATTEMPT_FILE, Attempt).outcome


def next_step(config: Config, records: Folder, objective: str) -> str | None:
    """None once the objective has its result. A crash is a result, and is never tried again."""
    waiting = next((step for step in config.steps if outcome(records, objective, step) != "done"), None)
    return None if waiting and outcome(records, objective, waiting) == "crashed" else waiting


def is_finished(job: Job) -> bool:
    return not any(next_step(job.config, job.records.folder, objective) for objective in job.config.names)


def new_reservation(job: Job) -> int:
    number = len(numbered(job.records.folder / RESERVATIONS)) + 1
    (job.records / RESERVATIONS / str(number)).record(RESERVATION_FILE, Reservation())
    return number


def amend(out: Recorder, name: str, kind: type[T], **changes: Any) -> None:
    out.record(name, msgspec.to_builtins(out.folder.read(name, kind)) | changes)


@contextlib.contextmanager
def held(lock: Path, patience: float) -> Iterator[bool]:
    """Whether no other process has it. A file system without locks has to be trusted."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    deadline, free = time.monotonic() + patience, True
    with lock.open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if free := time.monotonic() < deadline:
                    time.sleep(0.1)
                    continue
            except OSError:
                pass
            break
        yield free
