"""One module for each library: the versions that it knows, its hooks, and the settings that it can read and vary."""

from __future__ import annotations

from ..listener import Entry

REGISTRY = (
    Entry("pytorch:PyTorch", package="torch"),
    Entry("megatron:Megatron", package="megatron.core"),
    Entry("deepspeed:DeepSpeed", package="deepspeed"),
    Entry("transformers:Transformers", package="transformers"),
    Entry("trl:Trl", package="trl"),
    Entry("accelerate:Accelerate", package="accelerate"),
    Entry("lightning:Lightning", package="lightning.pytorch"),
    Entry("lightning:Lightning", package="pytorch_lightning"),
    Entry("hub:Hub", package="huggingface_hub"),
    Entry("ray:Ray", package="ray"),
    Entry("verl:Verl", package="verl"),
    Entry("openrlhf:OpenRlhf", package="openrlhf"),
    Entry("nemo_rl:NemoRl", package="nemo_rl"),
    Entry("slime:Slime", package="slime"),
)
