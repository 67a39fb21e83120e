"""What the harness asks of the observer in one run. Both sides import these types, and pass them as JSON."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

VARIABLE = "QUALIFY_OBSERVER"
"""Names the folder that holds a run's settings, and that its processes write their events into."""
RANKED_VARIABLE = "QUALIFY_RANKED"
"""Set in the processes whose ranks a derived run has changed."""
GPUS_VARIABLE = "QUALIFY_STAND_IN_GPUS"
"""How many GPUs the workers of a Ray on stand-ins are told of."""
OWN_PYTHON_VARIABLE = "QUALIFY_OWN_PYTHON"
"""The interpreter that the program chose for an actor, if that is not its own. probes/witness.py reads it."""
SETTINGS_FILE, END_FILE = "settings.json", "end"

# The stand-ins, as results name them.
CUDA, NCCL, FLASH_ATTENTION, VLLM = "CUDA", "NCCL", "flash-attn", "vLLM"
RAY_GPUS, DEEPSPEED_KERNELS = "Ray's GPUs", "DeepSpeed's kernels"
TRANSFORMER_ENGINE, SGLANG, MEMORY_SAVER = "Transformer Engine", "SGLang", "torch_memory_saver"
WORKER_ENVIRONMENTS = "the workers' environments"
ENGINES = (VLLM, SGLANG)

TALLY_MODULUS, TALLY_MARK = 1 << 53, "tally "
"""A sampler's tally (tallies.py) stands among the digests of its weights, after the mark."""

# The twins that can be derived.
ACCUMULATION, CHECKPOINTING, EVALUATION, RANKS = "accumulation", "checkpointing", "evaluation", "ranks"
DYNAMIC_BATCHING, PACKING, OFFLOAD = "dynamic-batching", "packing", "offload"

TWIN = "twin"
"""Dropout is off, and a sharded gradient is gathered."""
KEEP_DROPOUT = "keep-dropout"
"""In a twin's run, dropout stays on after all."""
NUDGE = "nudge"
"""Every layer's output is changed in its last place."""
PADDING = "padding"
"""The model is run again without a row's padding, or beside another neighbour."""
MINIATURE = "miniature"
"""Each pretrained model is built small and random."""
DETERMINISTIC = "deterministic"
"""torch is asked for deterministic algorithms."""
REDRAW = "redraw"
"""The global generators get other seeds at the first training pass."""
NEXT_STEP = "next-step"
"""The step at which the run is ended is described too, and each step tells the state of the optimizers that wait."""
PRINCIPLES = "principles"
"""Nothing is compiled, and further backward passes measure what a score depends on."""
SEEKS_RESUME = "seeks-resume"
"""The files that it reads are noted, to tell whether they are a checkpoint's."""
PLANTED = "planted"
"""Where it is known how rewards enter, a planted one is added to each."""

VARIANTS_PER_RANK = 1_000_000


@dataclass(frozen=True)
class Swap:
    """The reply that would have been this variant of its prompt's is another one."""

    prompt: int
    variant: int
    other: int


@dataclass(frozen=True)
class Move:
    """Of what one site makes of one row, while the policy has had at least `since` updates and fewer than `until`."""

    site: str
    output: int
    is_fused: bool
    text: int
    since: int
    until: int
    places: tuple[int, ...]
    shifts: tuple[float, ...]
    """Of the log-probabilities, or of a critic's values."""
    stirs: tuple[float, ...]


@dataclass(frozen=True)
class Trial:
    """A run of the ledger, whose weights are held still. Prompts and rows are given by their places in `Settings.texts`."""

    temperature: float
    shortens: bool = False
    """Replies are made to stop at various lengths."""
    swaps: tuple[Swap, ...] = ()
    moves: tuple[Move, ...] = ()
    reversed_batches: tuple[tuple[int, ...], ...] = ()
    """The indices of the batches that loaders give back to front."""
    disturbs: bool = False
    """Every generator gives other numbers from the first draw on."""


@dataclass(frozen=True)
class Variation:
    """What a derived run changes in the program's processes. Zero or None leaves a thing as it is."""

    kind: str = ""
    """The framework that is to make the changes."""
    all_rows: int = 0
    usual_batch: int = 0
    usual_accumulation: int = 0
    """By these three the program's own data set and settings are known."""
    rows: int = 0
    in_order: bool = False
    steady: bool = False
    """The learning rate stays at its peak."""
    batch: int = 0
    accumulation: int = 0
    recompute: bool | None = None
    evaluate: bool | None = None
    ranks: int = 0
    flip: str = ""
    """The twin of an RL stack, whose integration knows what that changes."""
    save_after: int = 0
    resume_after: int = 0
    # These two are filled in for each run, and are not evidence.
    program: str = ""
    folder: str = ""


@dataclass(frozen=True)
class Warm:
    """An interpreter that has done the imports already."""

    address: str
    programs: dict[str, bool]
    """Those that may be handed to it, and whether each trains."""


@dataclass(frozen=True)
class Settings:
    updates: int
    """Each process waits to be ended once it has done this many."""
    seed: str | None = None
    """For the generators that the program leaves unseeded. None leaves them so."""
    is_check: bool = False
    """The harness ends this run from outside. Otherwise it was written for qualify, and is only watched."""
    watch: tuple[str, ...] = ()
    """The folders in which its saves can be seen."""
    forward: tuple[str, ...] = ()
    """The variables that the workers of a running cluster need too."""
    experiments: tuple[str, ...] = ()
    """The names of the changes that are made to this run."""
    vary: Variation = Variation()
    trial: Trial | None = None
    texts: tuple[list[int], ...] = ()
    reward: str = ""
    """The function that pays a reply, as `module:function`, if the plan names it."""
    swapped_seats: tuple[str, ...] = ()
    """Two seats, of which each gets the other's seeds."""
    learn: bool = False
    """A process that trains tells what it has imported."""
    scouts: str = ""
    """The run is over as soon as this program has started, and told its variables."""
    hub_allowed: bool = False
    """The plan lets the command reach the Hugging Face Hub, so its uploads are not skipped."""
    stand_in: bool = False
    """Stand-ins answer for a GPU, and for the libraries that need one."""
    lacks_gpu: bool = False
    """This host has none, so a wait for one would never end."""
    warm: Warm | None = None
    site: str = ""
    """The folder that brings the observer into a process, if it is on that process's path."""
    deadline: float = 0.0
    """When a process that waits to be ended leaves by itself, in seconds since the epoch."""


def _trial(swaps: list[Any], moves: list[Any], reversed_batches: list[list[int]], **others: Any) -> Trial:
    return Trial(
        swaps=tuple(Swap(**swap) for swap in swaps),
        moves=tuple(Move(**move) for move in moves),
        reversed_batches=tuple(map(tuple, reversed_batches)),
        **others,
    )


def read(folder: str) -> Settings:
    with open(os.path.join(folder, SETTINGS_FILE), encoding="utf-8") as file:
        values = json.load(file)
    values.update({name: tuple(value) for name, value in values.items() if isinstance(value, list)})
    values["vary"] = Variation(**values["vary"])
    if values["trial"]:
        values["trial"] = _trial(**values["trial"])
    if values["warm"]:
        values["warm"] = Warm(**values["warm"])
    return Settings(**values)
