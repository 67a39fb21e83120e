"""Loops that use no framework: anyone's, and the reference stack's."""

from qualification.checkpoints.layouts import Layout
from qualification.frameworks.framework import Framework

_GROUPS = {
    r"cursor\.json/.*": "cursor",
    r"scheduler\.pt/.*": "scheduler",
    r"critic/(?:model\.pt/|decoder|embedding|output_layer).*": "critic",
}

PYTORCH = Framework(
    "PyTorch",
    "torch",
    preload=lambda script: ["torch", "torch._dynamo"],
    options={"precision": ["dtype"], "nodes": ["nnodes"], "gpus_per_node": ["nproc_per_node", "gres_gpus"]},
)
TORCHDATA = Framework("torchdata", layout=Layout("torchdata", "_base_seed", {}, seeds="_base_seed|_shared_seed"))
REFERENCE = Framework(
    "the reference stack",
    layout=Layout("the reference stack", r"progress\.json/policy_version", _GROUPS),
    options={"response_length": ["response_tokens"]},
)
