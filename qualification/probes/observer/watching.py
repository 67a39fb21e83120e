"""Attaches each part of the observer to the library that it watches, when the program imports that library."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any

from . import handover, journal, seeds, variation
from .patching import after_import

# By the module that the program imports, our module and the function that is then given it.
_ALWAYS = {
    "torch": [
        "handover.attach",
        "forward.attach",
        "steps.attach",
        "loaders.attach",
        "parallel.attach",
        "saves.attach",
        "sampling.attach",
    ],
    "torch.distributed.fsdp.fully_sharded_data_parallel": ["steps.attach_flat_shards"],
    "deepspeed.runtime.engine": ["engines.attach_deepspeed"],
    "megatron.core.optimizer": ["engines.attach_megatron"],
    "transformers.modeling_utils": ["pretrained.attach"],
    "transformers.trainer": ["uploads.attach_trainer"],
    "huggingface_hub.hf_api": ["uploads.attach_hub"],
    "ray._private.worker": ["parallel.attach_ray"],
    "ray.dashboard.modules.job.sdk": ["parallel.attach_ray_jobs"],
}
# These depend on the run's settings, which a warm interpreter learns only after its imports.
_FOR_THE_RUN = {
    "torch": ["twinning.attach", "feeding.attach"],
    "torch.utils.checkpoint": ["recomputing.attach"],
    "transformers.configuration_utils": ["miniature.attach_config"],
    "transformers.modeling_utils": ["miniature.attach_model"],
    "transformers.training_args": ["loops.transformers.attach_arguments"],
    "transformers.trainer": ["loops.transformers.attach"],
    "lightning.pytorch.trainer.trainer": ["loops.lightning.attach"],
    "pytorch_lightning.trainer.trainer": ["loops.lightning.attach"],
    "accelerate.accelerator": ["loops.accelerate.attach"],
    "deepspeed": ["loops.deepspeed.attach"],
}


def _attach(place: str, module: Any) -> None:
    own, _, function = place.rpartition(".")
    journal.guarded(getattr(importlib.import_module(f"{__package__}.{own}"), function))(module)


def _attach_all(attachments: dict[str, list[str]]) -> None:
    for name, places in attachments.items():
        for place in places:
            after_import(name, functools.partial(_attach, place))


def start_run(warm: bool = False) -> None:
    if warm:
        seeds.start_again()
    if journal.settings()["is_check"]:
        _attach_all(_FOR_THE_RUN)
    journal.write("process", warm=warm)


def start() -> None:
    if os.environ.get(journal.VARIABLE):
        variation.change_ranks()
        handover.try_to()
        handover.note_start()
        seeds.install()
        _attach_all(_ALWAYS)
        start_run()
