"""What the `model` stage asks of the modules. It only measures; the judging is done elsewhere, against the oracle."""

import contextlib
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qualification.reference import tensor_files
from qualification.reference.config import ModelConfig
from qualification.reference.model import draft
from qualification.reference.model.transformer import Actor, Critic, KVCache
from qualification.reference.training import ranks
from qualification.reference.training.samples import packed_outputs

Request = dict[str, Any]
ROLES: dict[str, type[Actor | Critic]] = {"actor": Actor, "critic": Critic}


def _listed(tensor: Tensor) -> list[float | None]:
    return [float(f"{value:.9g}") if math.isfinite(value) else None for value in tensor.flatten().tolist()]


def _outputs(module: Callable[..., Any], tokens: Tensor) -> Tensor:
    result = module(tokens)
    outputs: Tensor = getattr(result, "logits", result)
    return outputs


def _builders(request: Request) -> dict[str, Callable[[dict[str, Any], str], nn.Module]]:
    def users_model(config: dict[str, Any], device: str) -> nn.Module:
        with torch.device(device):
            module: nn.Module = request["own_function"](dict(config))
        return module.eval()

    def reference(kind: type[Actor | Critic]) -> Callable[[dict[str, Any], str], nn.Module]:
        return lambda config, device: kind(ModelConfig.from_dict(config), device)

    return (
        {"actor": users_model}
        if request.get("own_function")
        else {role: reference(kind) for role, kind in ROLES.items()}
    )


def _layout(module: nn.Module) -> dict[str, Any]:
    layers = {part for name, part in module.named_modules() if re.search(r"(?:^|\.)layers\.\d+$", name)}
    calls: list[None] = []
    for layer in layers:
        layer.register_forward_pre_hook(lambda *_: calls.append(None))
    visits = None
    with contextlib.suppress(RuntimeError):  # Some models read a value on the way, which the meta device has not.
        module(torch.zeros(1, 2, dtype=torch.int64, device="meta"))
        visits = len(calls)
    return {
        "shapes": {name: list(parameter.shape) for name, parameter in module.named_parameters()},
        "layers": len(layers),
        "visits": visits,
        "allocated": sum(not parameter.is_meta for parameter in module.parameters()),
    }


@torch.no_grad()
def _filled(module: nn.Module, weights: dict[str, Any]) -> nn.Module:
    parameters = dict(module.float().named_parameters())
    if differing := sorted(parameters.keys() ^ weights.keys()):
        raise ValueError(f"the module and Hugging Face's names for this config differ in {', '.join(differing[:5])}")
    for name, parameter in parameters.items():
        parameter.copy_(torch.tensor(weights[name]).view_as(parameter))
    return module


def _pass(module: nn.Module, tokens: Tensor) -> dict[str, Any]:
    """The outputs, and for each parameter its gradient's length, and slope along the parameter's own values reversed."""
    module.zero_grad()
    outputs = _outputs(module, tokens)
    (outputs.flatten() * torch.arange(outputs.numel()).cos()).sum().backward()  # type: ignore[no-untyped-call,unused-ignore]
    slopes = {}
    for name, parameter in module.named_parameters():
        gradient = (torch.zeros_like(parameter) if parameter.grad is None else parameter.grad).flatten().double()
        slopes[name] = _listed(torch.stack([gradient @ parameter.detach().flatten().flip(0).double(), gradient.norm()]))
    return {"outputs": _listed(outputs), "slopes": slopes}


@torch.no_grad()
def _decoded(actor: Actor, tokens: Tensor) -> Tensor:
    """A prompt, then a token at a time, then two at once."""
    cache = KVCache(actor.model.config)
    return torch.cat([actor(piece, cache) for piece in tokens.split([3, *[1] * (tokens.shape[1] - 5), 2], 1)], 1)  # type: ignore[no-untyped-call,unused-ignore]


def _variants(module: Actor | Critic, tokens: Tensor, pieces: list[list[int]]) -> dict[str, Any]:
    with torch.no_grad():
        packed = packed_outputs(module, pieces, sum(map(len, pieces)), "cpu")
    found: dict[str, Any] = {"packed": [_listed(row[: len(piece)]) for row, piece in zip(packed, pieces, strict=True)]}
    if isinstance(module, Actor):
        found["cached"] = _listed(_decoded(module, tokens))
    module.model.recompute = True
    found["recomputed"] = _pass(module, tokens)
    module.model.recompute = False
    return found


def _export(actor: Actor, pieces: list[list[int]], folder: Path) -> list[float | None]:
    """The logits that the export gives, once the model has moved on."""
    export = draft.Round(actor, folder, 0, "1", "no tokenizer", 1 << 20)
    export.add([draft.DraftSequence(n, piece, [1] * (len(piece) - 1) + [0], []) for n, piece in enumerate(pieces)])
    with torch.no_grad():
        actor.lm_head.weight.neg_()
        stored = dict(tensor for path in export.folder.glob("*.safetensors") for tensor in tensor_files.read(path))
        actor.lm_head.weight.neg_()
    return _listed(stored["features"] @ stored["weight"].T)


def _through_megatron(given: tuple[dict[str, Any], Tensor]) -> dict[str, Any]:
    from qualification.reference.megatron import convert, launch
    from qualification.reference.megatron.model import LoopedGPT

    modules, tokens = given
    found = {}
    with launch.parallelism() as device, torch.no_grad():
        for role, module in modules.items():
            twin = LoopedGPT(module.to(device))
            outputs, numbered, first = twin(tokens.to(device)), {}, 1
            for name, parameter in sorted(module.named_parameters()):
                numbered[name] = torch.arange(first, first + parameter.numel()).view_as(parameter)
                first += parameter.numel()
            there = convert.to_megatron(numbered, twin.shape, twin.vocab_size)
            back = convert.from_megatron(there, twin.shape)
            found[role] = {
                "outputs": _listed(outputs),
                "row_starts": {name: tensor.reshape(len(tensor), -1)[:, 0].tolist() for name, tensor in there.items()},
                "changed": sorted(
                    n
                    for n in {*numbered, *back}
                    if n not in back or n not in numbered or not back[n].equal(numbered[n])
                ),
            }
    return found


@torch.no_grad()
def _against_transformers(folder: Path) -> dict[str, Any]:
    """On the real weights. For several loops, Llama's layers and final norm are run that many times."""
    from transformers import LlamaForCausalLM

    config = ModelConfig.load(folder / "config.json")
    tokens = torch.randint(config.vocab_size, (2, 24), generator=torch.Generator().manual_seed(0))
    tensor_files.load_into(actor := Actor(config), folder)
    ours = actor(tokens)
    del actor
    llama = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32, local_files_only=True)
    hidden = llama.model.embed_tokens(tokens)
    for _ in range(config.loops):
        hidden = llama.model(inputs_embeds=hidden, use_cache=False).last_hidden_state
    theirs = llama.lm_head(hidden)
    gap, size = _listed(torch.stack([(ours - theirs).abs().max(), theirs.abs().max()]))
    return {"gap": gap, "size": size, "logits": theirs.numel()}


def inspect(request: Request) -> dict[str, Any]:
    builders = _builders(request)
    seen: dict[str, Any] = {
        "layouts": {role: _layout(build(request["config"], "meta")) for role, build in builders.items()}
    }
    seen["cuda"] = torch.cuda.is_initialized()
    if not request["miniature"]:
        return seen
    tokens, pieces = torch.tensor([request["tokens"]]), request["pieces"]
    modules = {
        role: _filled(build(request["miniature"], "cpu"), request["weights"][role]) for role, build in builders.items()
    }
    seen["passes"] = {role: _pass(module, tokens) for role, module in modules.items()}
    ours = (
        {}
        if request.get("own_function")
        else {role: m for role, m in modules.items() if isinstance(m, (Actor, Critic))}
    )
    seen["variants"] = {role: _variants(module, tokens, pieces) for role, module in ours.items()}
    if isinstance(actor := ours.get("actor"), Actor):
        seen["exported"] = _export(actor, pieces, Path(request["export"]))
    if request["megatron"]:
        seen["megatron"] = ranks.run(1, False, _through_megatron, (ours, tokens))
    if request["transformers"]:
        seen["transformers"] = _against_transformers(Path(request["transformers"]))
    return seen
