"""Where an objective really ran: in the qualified environment, on GPUs, and with the offload that the plan asks for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from qualification.core.findings import Finding, fail, incomplete
from qualification.core.subject import Interpreter
from qualification.io.words import some
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.state import Node, Worker


def differences(qualified: Interpreter, seen: Node | Worker) -> list[str]:
    """A trainer adds folders to its own path, so only a node is held to having nothing more."""
    wanted = {"python": qualified.markers["python_full_version"]} | {
        name: d.version for name, d in qualified.installed().items()
    }
    found = {"python": seen.python, **seen.packages}
    names = {**wanted, **found} if isinstance(seen, Node) else wanted
    return [
        f"{name} {found.get(name, 'absent')}, not {wanted.get(name, 'absent')}"
        for name in names
        if found.get(name) != wanted.get(name)
    ]


def environment(qualified: Interpreter, seen: Iterable[Node | Worker]) -> Iterator[Finding]:
    present = [own for own in seen if own.python]
    if odd := {own.host: found for own in present if (found := differences(qualified, own))}:
        host = next(iter(odd))
        hint = "Give every node the same environment or image, and start qualify from that one too."
        message = f"a worker on {host} has another environment than the one that was qualified"
        yield fail(
            "campaign.other-environment", host, message, actual=some(odd[host], 8), also=tuple(odd)[1:], hint=hint
        )
    if len(drivers := {own.driver: own.host for own in present if own.driver}) > 1:
        found = [f"{version} on {host}" for version, host in drivers.items()]
        yield fail(
            "campaign.other-environment", "driver", "the workers have different NVIDIA drivers", actual=some(found)
        )


def uuids(workers: Iterable[Worker], role: str = "") -> set[str]:
    return {gpu.uuid for worker in workers if role in ("", worker.role) for gpu in worker.gpus}


def are_apart(workers: Sequence[Worker]) -> bool:
    training, rollout = uuids(workers, "trainer"), uuids(workers, "rollout")
    return bool(training and rollout) and "" not in training | rollout and not training & rollout


def devices(config: Config, by_step: Mapping[str, Sequence[Worker]], promised_apart: bool) -> Iterator[Finding]:
    if config.device == "cpu":
        return
    if unproven := [step for step, workers in by_step.items() if not uuids(workers)]:
        hint = (
            "It may have fallen back on the CPU. Workers that Ray starts must call the witness: see docs/campaigns.md."
        )
        yield incomplete(
            "campaign.gpu-unproven", unproven[0], f"no worker is seen to use CUDA in: {some(unproven)}", hint=hint
        )
        return
    shared = {step: uuids(own, "trainer") & uuids(own, "rollout") for step, own in by_step.items()}
    if promised_apart and (step := next((step for step, both in shared.items() if both - {""}), None)):
        yield fail(
            "campaign.shared-gpu", step, "training and rollout ran on the same GPU", actual=some(sorted(shared[step]))
        )
    if config.offload:
        yield from _offload([worker for workers in by_step.values() for worker in workers])


def _offload(workers: Sequence[Worker]) -> Iterator[Finding]:
    pauses = [pause for worker in workers for pause in worker.offload]
    if not pauses:
        yield incomplete(
            "campaign.offload-unseen", "offload", "the plan asks for offload, and the trainer never paused"
        )
    if changed := next((pause for pause in pauses if pause.before != pause.after), None):
        yield fail(
            "campaign.offload-changed",
            "offload",
            "the weights came back changed",
            expected=changed.before,
            actual=changed.after,
        )
    # Free memory is the device's, which another process can move at any one moment.
    if pauses and 2 * max(pause.freed for pause in pauses) < pauses[0].held:
        sizes = {
            "expected": f"about {pauses[0].held:,} bytes",
            "actual": f"at most {max(pause.freed for pause in pauses):,}",
        }
        yield fail("campaign.offload-idle", "offload", "pausing did not free the weights' memory", **sizes)
