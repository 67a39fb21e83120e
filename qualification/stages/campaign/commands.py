"""The trainer's commands for one objective."""

import msgspec

from qualification.io import placeholders
from qualification.reference.trainable import TRAINABLE
from qualification.resume import config as resume_check
from qualification.stages.campaign.config import SHAPE, Config

DETERMINISTIC = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "NVIDIA_TF32_OVERRIDE": "0",
    "NCCL_ALGO": "Ring",
    "NVTE_ALLOW_NONDETERMINISTIC_ALGO": "0",
}
# The published recipe. The tiny fixture keeps its own optimizers, since this rate would hardly move it.
_RECIPE = "--actor-optimizer sgd --lr 1e-5 --critic-lr 1e-5 --constant-lr --momentum 0 --weight-decay 0"


def _reference_arguments(config: Config, objective: str, model: str, prompts: str, apart: bool) -> list[str]:
    values: dict[str, object] = {
        "device": config.device,
        "dtype": config.dtype,
        "save-every": config.split,
        "prompts": 4,
        "replay": 0,
        "group-size": 1 if TRAINABLE[objective].critic else config.group_size,
        "steps-per-rollout": TRAINABLE[objective].least_steps,
        "response-tokens": config.response_tokens,
    }
    if apart and config.device == "cuda":
        values["rollout-device"] = "cuda:1"
    if model:
        values |= {"model": model, "rows": prompts, "prompt-key": config.prompt_key, "label-key": config.label_key}
        values |= {"reward": config.reward, "micro-batch": 0 if TRAINABLE[objective].asynchronous else 4}
    switches = {"--recompute": model and config.device == "cuda", "--offload": config.offload}
    switches["--ray"] = config.launcher != "local"
    flags = [*(_RECIPE.split() if model else ()), *(flag for flag, wanted in switches.items() if wanted)]
    return [*(word for name, value in values.items() for word in (f"--{name}", str(value))), *flags, *config.args]


def check_to_run(config: Config, objective: str, model: str, prompts: str, apart: bool) -> resume_check.Config:
    """`apart` gives the reference trainer's engine a GPU of its own."""
    check = config.check_of(objective)
    if config.is_reference:
        return msgspec.structs.replace(
            check, args=tuple(_reference_arguments(config, objective, model, prompts, apart))
        )
    values: dict[str, object] = {"objective": objective, "model": model, "prompts": prompts, "gpus": config.gpus}
    values |= {key: getattr(config.slurm, key) for key in SHAPE if config.launcher == "slurm"}
    filled = {key: tuple(placeholders.fill_all(getattr(check, key), values)) for key in ("train", "resume")}
    return msgspec.structs.replace(check, **filled)
