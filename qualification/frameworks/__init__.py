"""All that we know of each framework, one module each. The most specific come first."""

from qualification.checkpoints.layouts import Layout
from qualification.frameworks import baselines, deepspeed, hf, lightning, megatron, nemo, plain, slime, trl, verl
from qualification.frameworks.framework import Framework

FRAMEWORKS: list[Framework] = [
    *(trl.TRL, verl.VERL, slime.SLIME, nemo.NEMO_RL, megatron.MEGATRON, megatron.BRIDGE, hf.TRAINER),
    *(lightning.LIGHTNING, deepspeed.DEEPSPEED, baselines.BASELINES, plain.TORCHDATA, plain.PYTORCH, plain.REFERENCE),
]


def layouts() -> list[Layout]:
    return [framework.layout for framework in FRAMEWORKS if framework.layout]


def packages() -> list[str]:
    return [framework.package for framework in FRAMEWORKS if framework.package]


def spellings(quantity: str) -> list[str]:
    return list(dict.fromkeys(name for framework in FRAMEWORKS for name in framework.options.get(quantity, ())))
