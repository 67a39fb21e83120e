"""PyTorch Lightning."""

from qualification.checkpoints.layouts import STAMP, Layout
from qualification.frameworks.framework import Framework

_GROUPS = {
    r"loops/fit_loop/epoch_loop\.batch_progress/current/completed": "cursor",
    r"hyper_parameters/.*": "other",
    r"callbacks/ModelCheckpoint[^/]*/(?:dirpath|\w+_path)": STAMP,
}
_LAYOUT = Layout("Lightning", "pytorch-lightning_version", _GROUPS)

LIGHTNING = Framework(
    "Lightning",
    "lightning",
    "pytorch-lightning",
    hallmark=r"(?:pytorch_)?lightning(?:_fabric)?\.(?:\w+\.)*(?:Trainer|Fabric|LightningCLI|LightningModule)\b",
    preload=lambda script: ["torch", "torch._dynamo"],
    layout=_LAYOUT,
    options={"nodes": ["trainer.num_nodes", "num_nodes"]},
)
