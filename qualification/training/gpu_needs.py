"""Decides whether a run stopped for want of a GPU, or of a package that needs one. That is never the subject's fault."""

import glob
import re

from qualification.checks.check import Ending
from qualification.core import exits
from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.history.records import Observed
from qualification.training import rules

_PACKAGES = (
    "vllm|flash_attn\\w*|sglang\\w*|triton|apex|transformer_engine\\w*|bitsandbytes|xformers|liger_kernel|cupy|pynvml|"
    "flashinfer|deep_ep|deep_gemm|tensorrt\\w*|mamba_ssm|causal_conv1d|ring_flash_attn|torch_memory_saver|unsloth\\w*"
)
# What torch, the driver and the libraries say, and what a program says or asserts when it finds no GPU.
_LACK = re.compile(
    r"not compiled with CUDA|No CUDA GPUs|no NVIDIA driver|NVIDIA Driver was not found|libcuda\w*\.so|libnvidia-ml"
    r"|doesn't have NCCL|NCCL is only supported with GPUs|from the 'CUDA' backend|without ATen_cuda|0 active drivers"
    r"|deserialize object on a CUDA device|module 'torch\._C' has no attribute '_cuda_|Total available GPUs"
    r"|not linked with support for cuda|Cannot access accelerator device"
    r"|FlashAttention\d? has been toggled on, but|StandInGpu|qualify's stand-in for|nvidia-smi: (?:command )?not found"
    rf"|No module named '(?:{_PACKAGES})\b|cannot import name '\w+' from '(?:vllm|flash_attn|sglang\w*|transformer_engine)\b"
    r"|assert .*(?:cuda\.is_available|cuda\.device_count|\.is_cuda\b|== .cuda.)"
    r"|(?i:(?:requires?|needs?) (?:an? |at least \w+ )?(?:nvidia )?(?:gpu|cuda)|no (?:cuda|gpu)\w* (?:device|found|available)"
    r"|(?:gpu|cuda)s? (?:is |are )?(?:not available|required|unavailable)|support bf16/gpu|CUDA_HOME)"
)
_TOO_FEW = re.compile(r"assert .*cuda\.device_count|(?i:(?:only \d+|not enough|at least \w+) (?:gpu|cuda device))")
_MENTION = re.compile(rf"(?i)cuda|gpu|nccl|nvidia|accelerator device|{_PACKAGES}")
# Where the last words of a run begin. What came before them, such as a warning, did not end it.
_LAST_WORDS = re.compile(r"^\W*(?:\[rank\d+\]: )?Traceback \(most recent call last\)", re.MULTILINE)
_CHAINED = re.compile(r"(?:another exception occurred|direct cause of the following exception):\s*$")
# What a process says when another one has failed, whose traceback then came earlier.
_OF_ANOTHER = re.compile(
    r"ChildFailedError|Process\w+Exception|CalledProcessError|ray\.exceptions|Ray\w+Error|by peer|\[rank\d+\]"
)
_WARNING = re.compile(r"(?i)warn")


def host_has_gpu() -> bool:
    """There a missing driver or package is a fault of the environment, and stand-ins would hide it."""
    return bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/kfd") or glob.glob("/dev/dxg"))


def _fatal_part(text: str) -> str:
    """From the first traceback that may have ended the run. A program may log one, as for an import, and go on."""
    starts = [found.start() for found in _LAST_WORDS.finditer(text)]
    start = starts.pop()
    while starts and _CHAINED.search(text[starts[-1] : start]):
        start = starts.pop()
    return text[starts[0] if starts and _OF_ANOTHER.search(text, start) else start :]


def _last_words(folder: Folder) -> list[str]:
    """The tracebacks at the end of the log, or else its last lines."""
    text = folder.text(LOG_FILE)[-40_000:]
    lines = (_fatal_part(text) if _LAST_WORDS.search(text) else exits.last_lines(folder, 3)).splitlines()
    return [line[:300] for line in lines if line.strip() and not _WARNING.search(line)]


def may_explain(ending: Ending, folder: Folder) -> bool:
    """Whether stand-ins are worth a try. If they do not help, the same failure shows on them."""
    if not ending.problem:
        return False
    if ending.problem.rule == rules.NEEDS_GPU.id:
        return True
    # The frames of any traceback through torch have its paths, and some of those name CUDA.
    said = [line for line in _last_words(folder) if not line.lstrip().startswith("File ")]
    return not ending.history.done and any(map(_MENTION.search, said))


def _finding(run: Observed, log: str, message: str, actual: str = "") -> Finding:
    if run.stand_ins is None:
        return rules.NEEDS_GPU(log, message, actual=actual, hint="Let it run on stand-ins, or run the check on a GPU.")
    return rules.NEEDS_GPU(log, f"{message}, and no stand-in offers that", actual=actual)


def refused(run: Observed, what: str, log: str) -> Finding:
    return _finding(run, log, f"{what} asked for {run.needs_gpu[0]}")


def blame(folder: Folder, run: Observed, what: str) -> Finding | None:
    """For a run that went wrong. `actual` has the call that it made, and the answer that it got."""
    if not run.lacks_gpu and run.stand_ins is None:
        return None
    lines = _last_words(folder)
    for number, line in enumerate(lines):
        if not (_LACK.search(line) or _TOO_FEW.search(line)):
            continue
        log, actual = folder.place(LOG_FILE), "\n".join([*_own_call(lines[:number]), line.strip()])
        if run.stand_ins is not None and _TOO_FEW.search(line):
            hint = "Name as many as it needs in its environment, as with `CUDA_VISIBLE_DEVICES=0,1`."
            return rules.NEEDS_GPU(log, f"{what} needs more GPUs than were stood in for", actual=actual, hint=hint)
        return _finding(run, log, f"{what} needs a GPU, or a package that needs one", actual)
    return None


def _own_call(lines: list[str]) -> list[str]:
    """The last frame of a traceback that is neither torch's nor the observer's, with its line of code."""
    for number in reversed(range(len(lines))):
        if re.search(r'File "(?!.*(?:/torch/|_qualify_|<frozen))', lines[number]):
            return [line.strip() for line in lines[number : number + 2]]
    return []
