"""Which stand-ins answered for a GPU, and what each of them hides."""

from collections.abc import Iterator

from qualification.checks.check import Check, Evidence, Result
from qualification.history.records import Observed
from qualification.probes.observer import settings

HIDES = {
    settings.CUDA: "real kernels and their rounding, compilation, memory, races between streams, a tensor that was left "
    "on the wrong device, and code that runs only where a tensor says that it is on a GPU",
    settings.NCCL: "its transport and its timeouts, and a tensor that it would refuse for being on the host",
    settings.FLASH_ATTENTION: "whether its kernels load, and how they round",
    settings.VLLM: "its own model code and kernels, its cache of prefixes, its memory, and its stream of random numbers, "
    "which no resume restores. Replies were drawn, and taken, in an order that timing cannot change",
    settings.SGLANG: "its own model code and kernels, its cache of prefixes, its memory, requests that are aborted half way, "
    "and its stream of random numbers, which no resume restores. Replies were drawn in an order that timing cannot change",
    settings.TRANSFORMER_ENGINE: "whether its kernels and Apex's load, how they round, and races with communication",
    settings.MEMORY_SAVER: "whether its library loads, and any use of memory that is paused and has a copy on the host",
    settings.WORKER_ENVIRONMENTS: "whether they can be built. Those that were missing were replaced by the driver's",
    settings.RAY_GPUS: "whether the job fits your cluster",
    settings.DEEPSPEED_KERNELS: "whether they build",
}


def hidden(run: Observed) -> Iterator[str]:
    for name in run.stand_ins or ():
        yield f"The stand-in for {name} hides {HIDES.get(name, 'what the real one would do')}."


def judge(evidence: Evidence) -> Result:
    run = evidence.history
    if run.stand_ins is None:
        return Result()
    covered = f"{', '.join(run.stand_ins) or 'none was used'}; nothing ran on a GPU"
    return Result(covered, not_shown=list(hidden(run)), applies=False)


CHECK = Check("stand-ins", (), judge)
