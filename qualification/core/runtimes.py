"""Libraries of which a process should have one: OpenMP, the CUDA runtime, NCCL. And what stands in for the driver."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

GNU_OPENMP, KMP_OPENMP, CUDA, NCCL = "GNU OpenMP", "Intel or LLVM OpenMP", "CUDA runtime", "NCCL"
DRIVER_LIBRARY = re.compile(r"lib(?:cuda|nvidia-[\w-]+|nvcuvid|nvoptix|cudadebugger)\.so(?:\.1)?")
DRIVER_SYMBOL = re.compile(r"cu[A-Z]|nvml[A-Z]|cuvid")
_NAMES = {GNU_OPENMP: r"libgomp", KMP_OPENMP: r"libi?omp5?", CUDA: r"libcudart", NCCL: r"libnccl"}


@dataclass(frozen=True)
class Rivalry:
    paths: list[str]
    message: str
    fatal: bool


def by_name(path: str) -> str:
    """Wheels rename their copies, as in libgomp-a34b3233.so.1."""
    name = os.path.basename(path)
    return next((kind for kind, stem in _NAMES.items() if re.match(rf"{stem}(?:-[0-9a-f-]+)?\.so", name)), "")


def is_stub(path: str) -> bool:
    folder, name = os.path.split(path)
    return bool(re.match(r"lib(?:cu|nv)", name)) and (os.path.basename(folder) == "stubs" or "stub" in name)


def rivalries(kinds: Mapping[str, str]) -> Iterator[Rivalry]:
    """Among the files of one process. Two copies of GNU OpenMP coexist well, and most environments have them."""
    paths = {kind: sorted(path for path in kinds if kinds[path] == kind) for kind in _NAMES}
    if len(paths[KMP_OPENMP]) > 1:
        yield Rivalry(
            paths[KMP_OPENMP], "two Intel or LLVM OpenMP runtimes share a process, and the second aborts it", True
        )
    elif paths[KMP_OPENMP] and paths[GNU_OPENMP]:
        message = "GNU OpenMP shares a process with Intel's or LLVM's; which one runs depends on the import order"
        yield Rivalry(paths[KMP_OPENMP] + paths[GNU_OPENMP], message, False)
    if len({re.sub(r".*\.so\.?(\d*).*", r"\1", path) for path in paths[CUDA]}) > 1:
        yield Rivalry(paths[CUDA], "CUDA runtimes of two major versions share a process", False)
    if len(paths[NCCL]) > 1:
        yield Rivalry(
            paths[NCCL], "two copies of NCCL share a process, and a communicator of one is not the other's", False
        )
