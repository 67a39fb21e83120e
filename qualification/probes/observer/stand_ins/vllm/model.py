"""The model that an engine's worker holds, and which of its weights it has really been given."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .. import gaps, telling
from .arguments import EngineArgs

# Checkpoints have a matrix for each expert, where Transformers has one tensor for all.
_EXPERT = re.compile(r"(?P<experts>.+\.experts)\.(?P<number>\d+)\.(?P<part>gate|up|down)_proj\.weight")
# vLLM's own layers, and experts under other names. It may know these where a Transformers model does not.
_OF_VLLM = re.compile(r"qkv_proj|gate_up_proj|experts\.|block_sparse_moe")


def process_weights_after_loading(model: Any, model_config: Any, target_device: Any) -> None:
    """Only quantised weights need it."""


def _dtype(asked: Any, config: Any) -> Any:
    if asked == "auto":  # vLLM does not serve in float32 unless it is told to.
        saved = vars(config).get("dtype") or vars(config).get("torch_dtype")
        return torch.float16 if saved in (torch.float16, "float16") else torch.bfloat16
    return getattr(torch, asked) if isinstance(asked, str) else asked


def _built(options: EngineArgs) -> Any:
    transformers = importlib.import_module("transformers")
    source = {"revision": options.revision, "trust_remote_code": options.trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(options.model, **source)
    config.update(options.hf_overrides or {})  # As arguments above, those that the file lacks would be dropped.
    if getattr(config, "quantization_config", None) or hasattr(config, "vision_config"):
        telling.refuse("a vllm engine for a model that is quantised or takes images")
    dtype, kind = _dtype(options.dtype, config), transformers.AutoModelForCausalLM
    with torch.random.fork_rng():  # The real engine draws in a process of its own.
        if options.load_format == "dummy":
            return kind.from_config(config, torch_dtype=dtype, trust_remote_code=options.trust_remote_code)
        return kind.from_pretrained(options.model, config=config, torch_dtype=dtype, **source)


class Model(nn.Module):
    """Its parameters have the names of the checkpoint's. Those that it has not been given hold NaN."""

    def __init__(self, options: EngineArgs) -> None:
        super().__init__()
        whole = _built(options).requires_grad_(False).eval()
        for name, part in whole.named_children():
            self.add_module(name, part)
        self.config, self._whole = whole.config, [whole]  # In a list, it is not one more of the parts.
        self.is_asleep = False
        self.sent: set[str] = set()
        """The names that were loaded since the engine last sampled."""
        self._lacking: set[str] = set()
        if options.load_format == "dummy":
            self.discard()

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            raise gaps.missing("vllm's model", name) from None

    def forward(self, ids: Tensor, cache: Any = None) -> Any:
        return self._whole[0](input_ids=ids, past_key_values=cache, use_cache=True)

    def compute_logits(self, scores: Tensor) -> Tensor:
        """Trainers wrap this, to rule out tokens. The head is applied already, since each architecture does it its own way."""
        return scores

    @torch.no_grad()
    def discard(self) -> None:
        for name, parameter in self.named_parameters():
            parameter.fill_(torch.nan)
            self._lacking.add(name)

    def lacking(self) -> list[str]:
        """A program may also write to a parameter directly, so the values decide."""
        self._lacking = {name for name in self._lacking if self.get_parameter(name).isnan().any()}
        return sorted(self._lacking)

    @torch.no_grad()
    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        if self.is_asleep:
            raise RuntimeError("weights were loaded into an engine whose weights are asleep, and so have no memory")
        own: dict[str, Tensor] = dict(self.named_parameters())
        tied = dict(self.named_parameters(remove_duplicate=False))
        # Some of what Transformers holds in buffers, such as a router's bias, is a parameter in vLLM.
        own.update({name: buffer for name, buffer in self.named_buffers() if "rotary_emb." not in name})
        loaded = set()
        for name, tensor in weights:
            if name in own:
                _copy(name, tensor, own[name])
                self._lacking.discard(name)
                loaded.add(name)
            elif (expert := _EXPERT.fullmatch(name)) and f"{expert['experts']}.down_proj" in own:
                loaded.add(_load_expert(expert, tensor, own))
            elif _OF_VLLM.search(name) and ".base_layer." not in name and name.startswith(tuple(self._modules)):
                telling.refuse(f"vllm's load_weights with the name {name}")
            elif name not in tied and "rotary_emb." not in name:  # vLLM passes over a tied head, and these tables.
                raise ValueError(f"the engine's {type(self._whole[0]).__name__} has no parameter {name!r}")
        self.sent |= loaded
        return loaded

    def reload(self, options: EngineArgs) -> None:
        """Reads the checkpoint again, so whatever the trainer has sent is lost."""
        if options.load_format == "dummy":
            self.discard()
        else:
            self.load_weights(_built(options).named_parameters())


def _copy(name: str, tensor: Tensor, target: Tensor) -> None:
    if tensor.shape != target.shape:
        raise AssertionError(f"{name} of shape {tuple(tensor.shape)} does not fit one of {tuple(target.shape)}")
    target.copy_(tensor)


def _load_expert(expert: re.Match[str], tensor: Tensor, own: dict[str, Tensor]) -> str:
    name = f"{expert['experts']}.{'down_proj' if expert['part'] == 'down' else 'gate_up_proj'}"
    target = own[name][int(expert["number"])]
    if expert["part"] != "down":
        target = target.chunk(2)[expert["part"] == "up"]
    _copy(expert[0], tensor, target)
    return name
