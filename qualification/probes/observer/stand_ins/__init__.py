"""Stand-ins answer for a GPU and for the libraries that need one, so that a GPU command runs unchanged on a CPU.

They are loaded only in the runs that ask for them, and after every other listener, so their hooks are the outermost.
"""

from __future__ import annotations

from ..listener import Entry

REGISTRY = (
    Entry("packages:Packages", package=""),
    Entry("nvml:Nvml", package=""),
    Entry("cuda.runtime:Runtime"),
    Entry("cuda.accelerator:Accelerator"),
    Entry("cuda.tensors:Tensors"),
    Entry("cuda.draws:Draws"),
    Entry("cuda.autocast:Autocast"),
    Entry("cuda.products:Products"),
    Entry("cuda.ipc:Ipc"),
    Entry("cuda.refusals:Refusals"),
    Entry("nccl:Nccl"),
    Entry("deepspeed:Kernels", package="deepspeed"),
    Entry("ray:Cluster", package="ray"),
)
