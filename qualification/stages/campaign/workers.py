"""Where an objective really ran: in the qualified environment, on GPUs, and with the offload that the plan asks for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from qualification.core.findings import Finding
from qualification.core.subject import Interpreter
from qualification.io.messages import count, some
from qualification.stages.campaign import rules
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.state import Node, Worker


def _versions(seen: Node | Worker) -> dict[str, str]:
    return {"python": seen.python, **seen.packages}


def _own_python(seen: Node | Worker) -> str:
    return seen.own_python if isinstance(seen, Worker) else ""


def differences(qualified: Interpreter, seen: Node | Worker) -> list[str]:
    packages = {name: distribution.version for name, distribution in qualified.installed().items()}
    return _against({"python": qualified.markers["python_full_version"], **packages}, seen)


def _against(wanted: Mapping[str, str], seen: Node | Worker) -> list[str]:
    """A trainer adds folders to its own path, so only a node is held to having nothing more."""
    found = _versions(seen)
    names = {**wanted, **found} if isinstance(seen, Node) else wanted
    return [
        f"{name} {found.get(name, 'absent')}, not {wanted.get(name, 'absent')}"
        for name in names
        if found.get(name) != wanted.get(name)
    ]


def _own_environments(seen: Sequence[Node | Worker]) -> Iterator[Finding]:
    """An interpreter that the program chose need not be the qualified one, but must be alike wherever it runs."""
    firsts: dict[str, Node | Worker] = {}
    for worker in filter(_own_python, seen):
        first = firsts.setdefault(_own_python(worker), worker)
        if found := _against(_versions(first), worker):
            message = f"{_own_python(worker)} has another environment on {worker.host} than it had on {first.host}"
            yield rules.OTHER_ENVIRONMENT(worker.host, message, actual=some(found, 8))
            return


def unqualified(seen: Iterable[Worker]) -> list[str]:
    if not (own := {worker.own_python for worker in seen} - {""}):
        return []
    environments = count(len(own), "environment")
    return [f"Workers ran in {environments} that the program chose for them, and that no other stage has checked."]


def environment(qualified: Interpreter, seen: Iterable[Node | Worker]) -> Iterator[Finding]:
    present = [process for process in seen if process.python]
    yield from _own_environments(present)
    usual = [process for process in present if not _own_python(process)]
    if odd := {process.host: found for process in usual if (found := differences(qualified, process))}:
        host = next(iter(odd))
        message = f"a worker on {host} has another environment than the one that was qualified"
        yield rules.OTHER_ENVIRONMENT(host, message, actual=some(odd[host], 8), also=tuple(odd)[1:])
    if len(drivers := {process.driver: process.host for process in present if process.driver}) > 1:
        found = [f"{version} on {host}" for version, host in drivers.items()]
        yield rules.OTHER_ENVIRONMENT("driver", "the workers have different NVIDIA drivers", actual=some(found))


def uuids(workers: Iterable[Worker], role: str = "") -> set[str]:
    return {gpu.uuid for worker in workers if role in ("", worker.role) for gpu in worker.gpus}


def are_apart(workers: Sequence[Worker]) -> bool:
    training, rollout = uuids(workers, "trainer"), uuids(workers, "rollout")
    return bool(training and rollout) and "" not in training | rollout and not training & rollout


def devices(config: Config, by_step: Mapping[str, Sequence[Worker]], promised_apart: bool) -> Iterator[Finding]:
    if config.device == "cpu":
        return
    if unproven := [step for step, workers in by_step.items() if not uuids(workers)]:
        yield rules.GPU_UNPROVEN(unproven[0], f"no worker is seen to use CUDA in: {some(unproven)}")
        return
    shared = {step: uuids(of_step, "trainer") & uuids(of_step, "rollout") for step, of_step in by_step.items()}
    if promised_apart and (step := next((step for step, both in shared.items() if both - {""}), None)):
        yield rules.SHARED_GPU(step, "training and rollout ran on the same GPU", actual=some(sorted(shared[step])))
    if config.offload:
        yield from _offload([worker for workers in by_step.values() for worker in workers])


def _offload(workers: Sequence[Worker]) -> Iterator[Finding]:
    pauses = [pause for worker in workers for pause in worker.offload]
    if not pauses:
        yield rules.OFFLOAD_UNSEEN("offload", "the plan asks for offload, and the trainer never paused")
    if changed := next((pause for pause in pauses if pause.before != pause.after), None):
        message = "the weights came back changed"
        yield rules.OFFLOAD_CHANGED("offload", message, expected=changed.before, actual=changed.after)
    # Free memory is the device's, which another process can move at any one moment.
    if pauses and 2 * max(pause.freed for pause in pauses) < pauses[0].held:
        sizes: dict[str, Any] = {
            "expected": f"about {pauses[0].held:,} bytes",
            "actual": f"at most {max(pause.freed for pause in pauses):,}",
        }
        yield rules.OFFLOAD_IDLE("offload", "pausing did not free the weights' memory", **sizes)
