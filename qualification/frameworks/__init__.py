"""All that we know of each framework, one module each. The most specific come first."""

from collections.abc import Collection

from qualification.checkpoints.layouts import Layout
from qualification.frameworks import baselines, deepspeed, hf, lightning, megatron, nemo, plain, slime, trl, verl
from qualification.frameworks.framework import Framework

FRAMEWORKS: list[Framework] = [
    *(trl.TRL, verl.VERL, slime.SLIME, nemo.NEMO_RL, megatron.MEGATRON, megatron.BRIDGE, hf.TRAINER),
    *(lightning.LIGHTNING, deepspeed.DEEPSPEED, baselines.BASELINES, plain.TORCHDATA, plain.PYTORCH, plain.REFERENCE),
]
_OTHERS = ("vllm", "sglang", "ray", "lightning", "accelerate", "peft")


def layouts() -> list[Layout]:
    return [framework.layout for framework in FRAMEWORKS if framework.layout]


def packages() -> list[str]:
    return [*_OTHERS, *(framework.package for framework in FRAMEWORKS if framework.package)]


def modules() -> set[str]:
    return {framework.module for framework in FRAMEWORKS if framework.module} | {
        name.replace("-", "_") for name in packages()
    }


def unused(modules: Collection[str]) -> list[str]:
    """Those of `packages` that a program with these top-level modules does not use."""
    aliases = {framework.package: framework.module for framework in FRAMEWORKS if framework.package}
    return [name for name in packages() if not {aliases.get(name), name.replace("-", "_")} & {*modules}]


def ruled_out(layouts: Collection[str]) -> list[str]:
    """The packages that write checkpoints of another layout than these. A checkpoint says nothing of the rest."""
    theirs = {
        framework.package: framework.layout.name for framework in FRAMEWORKS if framework.package and framework.layout
    }
    used = {framework.module for framework in FRAMEWORKS if framework.layout and framework.layout.name in layouts}
    return [name for name in unused(used) if name in theirs] if used else []


def spellings(quantity: str) -> list[str]:
    return list(dict.fromkeys(name for framework in FRAMEWORKS for name in framework.options.get(quantity, ())))
