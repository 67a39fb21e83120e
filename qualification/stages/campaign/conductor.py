"""Hands each objective's steps to workers, one after another, and objectives side by side. It keeps the budget."""

import contextlib
import os
import queue
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from qualification.core import exits
from qualification.core.folder import Recorder
from qualification.core.session import Shell
from qualification.stages.campaign import preflight, rules, state, step, survey, workers
from qualification.stages.campaign.state import Attempt, Blocked, Job, Node, Reservation

NODES_SECONDS = 1800
METER_SECONDS = 5
# A step also copies and reads checkpoints, and the last may run more phases to find a cause.
STEP_TIMEOUTS = 8


def remaining_hours(job: Job) -> float:
    return (job.config.max_gpu_hours or float("inf")) - state.spent(job.records.folder)


def over_budget(job: Job) -> Blocked:
    message = f"the cap of {job.config.max_gpu_hours:g} GPU-hours was reached"
    return Blocked(rules.BUDGET, "max_gpu_hours", message)


@contextlib.contextmanager
def metered(reservation: Recorder, gpus: Callable[[], int]) -> Iterator[None]:
    """Charges the reservation for the GPUs that it holds, as it goes."""
    stop = threading.Event()

    def charge() -> None:
        last, spent, going = time.monotonic(), 0.0, True
        written = last
        while going:
            going, now = not stop.wait(0.1), time.monotonic()
            spent, last = spent + gpus() * (now - last) / 3600, now
            if not going or now - written > METER_SECONDS:
                reservation.record(state.SPENT_FILE, spent)
                written = now

    (thread := threading.Thread(target=charge)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@dataclass
class Conductor:
    job: Job
    shell: Shell
    reservation: int
    address: str
    """Of Ray, or empty for this host alone."""
    env: Mapping[str, str]
    say: Callable[[str], None]
    busy: set[str] = field(default_factory=set)

    @property
    def out(self) -> Recorder:
        return self.job.records / state.RESERVATIONS / str(self.reservation)

    def on_ray(self, argv: list[str], timeout: float, out: Recorder, **more: Any) -> Any:
        request = {"address": self.address, "argv": argv, "gpus": 0, "secrets": [*self.job.secrets, *self.env], **more}
        return self.shell.probe("on_ray", request, timeout, out, self.env)

    def look_around(self, expected: int) -> tuple[list[Node], Mapping[str, int]]:
        job = self.job
        if not self.address:
            node = survey.look(self.shell, job.path, [], job.config.device == "cuda")
            (self.out / state.NODES).record("local.json", node)
            return [node], {"cpus": node.cores, "gpus": len(node.gpus)}
        self.say("waiting for the nodes")
        log = self.out / "survey"
        answer = self.on_ray(
            job.worker("survey", self.reservation), min(NODES_SECONDS, job.config.timeout), log, nodes=expected
        )
        folder = self.out.folder / state.NODES
        if not answer or not all(folder.has(f"{name}.json") for name in answer["nodes"]):
            hint = f"{expected} must join in time, and each needs qualify's interpreter and {job.folder} under the same paths."
            message = "not every node of the Ray cluster answered"
            raise Blocked(rules.NODE, self.address, message, hint, exits.last_lines(log.folder, 3))
        return [folder.read(f"{name}.json", Node) for name in answer["nodes"]], answer

    def conduct(self, expected_nodes: int, metering: bool) -> None:
        """Raises Blocked if nothing can start. What happens to a step is in its attempts."""
        job, config = self.job, self.job.config
        nodes, resources = self.look_around(expected_nodes)
        side_by_side, each = preflight.capacity(config, job.needs, nodes, resources)
        if any(workers.differences(job.interpreter, node) for node in nodes):
            return  # The judge says so, and nothing is spent on a result that could not count.
        state.amend(self.out, state.RESERVATION_FILE, Reservation, side_by_side=side_by_side, gpus_each=each)
        visible = self.shell.subject.env.get(
            "CUDA_VISIBLE_DEVICES", ",".join(map(str, range(resources["gpus"])))
        ).split(",")
        seats: queue.SimpleQueue[str] = queue.SimpleQueue()
        for seat in range(side_by_side):
            seats.put(",".join(visible[seat * each : (seat + 1) * each]) if config.device == "cuda" else "")

        serving = sum(service.count * service.gpus_per_node for service in config.services)

        def work(objective: str) -> None:
            devices, losses = seats.get(), 0
            try:
                while losses <= config.retries and (name := state.next_step(config, job.records.folder, objective)):
                    seconds = (
                        remaining_hours(job) * 3600 / (each * side_by_side + serving) if metering else float("inf")
                    )
                    result = self.attempt(objective, name, devices, each, seconds) if seconds > 0 else "over budget"
                    if result == "over budget":
                        raise over_budget(job)
                    losses += {"lost": 1, "interrupted": config.retries + 1}.get(result, 0)
            finally:
                seats.put(devices)

        meter = metered(self.out, lambda: each * len(self.busy) + serving) if metering else contextlib.nullcontext()
        with meter, ThreadPoolExecutor(side_by_side) as pool:
            for future in [pool.submit(work, objective) for objective in config.names]:
                future.result()

    def attempt(self, objective: str, name: str, devices: str, gpus: int, budget: float) -> str:
        job, config = self.job, self.job.config
        self.shell.launcher.check()
        earlier = state.attempts(job.records.folder, objective, name)
        if earlier and (phase := step.phase_of(job, objective, name)) and phase.folder.has():
            shutil.move(phase.folder.root / phase.folder.name, earlier[-1].root / earlier[-1].name / "phase")
        out = job.records / state.ATTEMPTS / objective / f"{name}-{len(earlier) + 1}"
        out.record(state.ATTEMPT_FILE, Attempt(self.reservation))
        argv, timeout = job.worker("step", objective, name, len(earlier) + 1), min(
            STEP_TIMEOUTS * config.timeout, budget
        )
        self.say(f"{objective}: {name}")
        self.busy.add(objective)
        started, result, answer = time.monotonic(), Attempt(self.reservation, "interrupted"), None
        try:
            if self.address:
                reserved = 0 if config.is_reference or config.uses_ray or config.device == "cpu" else gpus
                answer = self.on_ray(argv, timeout, out, gpus=reserved, crashed=str(out.path / state.CRASHED_FILE))
            else:
                secrets = {name: value for name, value in self.shell.subject.env.items() if name in job.secrets}
                env = {**os.environ, **secrets, **self.env}
                command = self.shell.command(argv, timeout)
                self.shell.run(replace(command, env=env | {"CUDA_VISIBLE_DEVICES": devices}), out)
            spent = time.monotonic() - started >= budget
            result = Attempt(self.reservation, "over budget" if spent else "lost", exits.last_lines(out.folder, 2))
            if answer and answer["lost"]:
                result = Attempt(self.reservation, "lost", f"Ray lost the node {answer['lost'][0]}")
            elif out.folder.has(state.CRASHED_FILE):
                out.record(state.DONE_FILE, Attempt(self.reservation, "crashed"))
        finally:
            self.busy.discard(objective)
            if out.folder.has(state.DONE_FILE):
                result = out.folder.read(state.DONE_FILE, Attempt)
            out.record(state.ATTEMPT_FILE, result)
        return result.outcome
