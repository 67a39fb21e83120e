"""Time and peak memory of the two unbroken runs, with all that must match before another campaign's can be compared."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from qualification.core.facts import Measures
from qualification.core.folder import to_json
from qualification.history.trace import Sample
from qualification.resume import traced
from qualification.resume.records import Arm
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.state import Node, Worker

_UNTIMED = (
    *("name", "timeout", "objectives", "work", "max_gpu_hours", "retries"),
    *("disk_gib", "memory_gib", "ray", "slurm", "diagnose"),
)


def _digest(value: Any) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()


def taken(
    config: Config,
    data: Mapping[str, str],
    arms: Sequence[Arm],
    nodes: Sequence[Node],
    workers: Mapping[str, Sequence[Worker]],
    side_by_side: int,
) -> Measures:
    runs = [(arm.phases[0].exit, workers[arm.name]) for arm in arms]
    activities = [
        {name: max(w.seconds.get(name, 0) for w in of_run) for w in of_run for name in w.seconds} for _, of_run in runs
    ]
    on_gpus = [max((gpu.peak_bytes for worker in of_run for gpu in worker.gpus), default=0) for _, of_run in runs]
    on_host = [max([ended.peak_kib * 1024, *(worker.peak_bytes for worker in of_run)]) for ended, of_run in runs]
    settings = {key: value for key, value in msgspec.structs.asdict(config).items() if key not in _UNTIMED}
    tokens = [list(sample.tokens) for sample in traced.events(arms[0], Sample) if sample.tokens]
    used = Counter({gpu.uuid: gpu.name for worker in runs[0][1] for gpu in worker.gpus}.values())
    hardware = [
        *(f"{number} x {name}" for name, number in sorted(used.items())),
        *sorted({f"{n.cores} x {n.processor}" for n in nodes}),
    ]
    seconds = {"whole run": [ended.seconds for ended, _ in runs]}
    seconds |= {name: [of_run.get(name, 0) for of_run in activities] for name in activities[0]}
    match = {"hardware": ", ".join(hardware), "plan": _digest([settings, data, config.slurm.nodes, side_by_side])}
    match["tokens"] = _digest(tokens) if tokens else ""
    return Measures(
        seconds, {"host": on_host} | ({"GPU": on_gpus} if all(on_gpus) else {}), sum(map(len, tokens)), match
    )
