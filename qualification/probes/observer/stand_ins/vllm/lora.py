"""Adapters that the engine holds beside its weights. Trainers replace `_load_adapter` to give it tensors in place of files."""

from __future__ import annotations

import contextlib
import importlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .. import gaps, telling

_NAME = re.compile(r"(?:base_model\.model\.)?(?P<layer>.+)\.lora_(?P<half>[AB])\.weight")


def get_adapter_absolute_path(lora_path: str) -> str:
    return os.path.abspath(os.path.expanduser(lora_path))


@dataclass
class PEFTHelper(gaps.Partial):
    r: int
    lora_alpha: float
    use_rslora: bool = False
    use_dora: bool = False
    bias: str = "none"
    modules_to_save: Any = None

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> PEFTHelper:
        """As vLLM, it reads no rank or alpha that is given for single layers."""
        return cls(**{name: config[name] for name in cls.__dataclass_fields__ if name in config})

    @classmethod
    def from_local_dir(cls, lora_path: str, max_position_embeddings: int | None = None) -> PEFTHelper:
        with open(os.path.join(lora_path, "adapter_config.json"), encoding="utf-8") as file:
            return cls.from_dict(json.load(file))

    @property
    def scale(self) -> float:
        return self.lora_alpha / (math.sqrt(self.r) if self.use_rslora else self.r)

    def validate_legal(self, lora_config: Any) -> None:
        if self.use_dora or self.modules_to_save or self.bias != "none":
            raise ValueError("vLLM supports neither DoRA, nor `modules_to_save`, nor an adapter's bias")
        if self.r > lora_config.max_lora_rank:
            raise ValueError(f"an adapter of rank {self.r} does not fit a max_lora_rank of {lora_config.max_lora_rank}")


class _Delta(nn.Module):
    def __init__(self, down: Tensor, up: Tensor, scale: float) -> None:
        super().__init__()
        self.down, self.up, self.scale = nn.Parameter(down, False), nn.Parameter(up, False), scale

    def add_to_output(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + self.scale * (inputs[0] @ self.down.T @ self.up.T)


@dataclass
class LoRAModel(gaps.Partial):
    id: int
    deltas: dict[str, _Delta]
    """By the name of the layer."""

    @classmethod
    def from_lora_tensors(
        cls, lora_model_id: int, tensors: Mapping[str, Tensor], peft_helper: PEFTHelper, dtype: Any = None, **_: Any
    ) -> LoRAModel:
        halves: dict[str, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            if not (found := _NAME.fullmatch(name)):
                if "lora_embedding_" in name or ".base_layer." in name:
                    telling.refuse("a vllm adapter for the table of words")
                raise ValueError(f"vLLM would not know {name} as a matrix of an adapter")
            halves.setdefault(found["layer"], {})[found["half"]] = tensor.detach().to(dtype, copy=True)
        deltas = {layer: _Delta(pair["A"], pair["B"], peft_helper.scale) for layer, pair in halves.items()}
        return cls(lora_model_id, deltas)

    @classmethod
    def from_local_checkpoint(cls, lora_dir: str, expected_lora_modules: Any, **named: Any) -> LoRAModel:
        """Unlike tensors that are handed over, a file is checked for kinds of layers that the model lacks."""
        path = os.path.join(lora_dir, "adapter_model")
        if os.path.exists(f"{path}.safetensors"):
            tensors = importlib.import_module("safetensors.torch").load_file(f"{path}.safetensors")
        else:
            tensors = torch.load(f"{path}.bin", map_location="cpu", weights_only=True)
        adapter = cls.from_lora_tensors(tensors=tensors, **named)
        if unknown := {layer.rpartition(".")[2] for layer in adapter.deltas} - set(expected_lora_modules):
            raise ValueError(f"the adapter in {lora_dir} is for layers that the model lacks: {sorted(unknown)}")
        return adapter


class LRUCacheWorkerLoRAManager(gaps.Partial):
    _lora_model_cls = LoRAModel

    def __init__(self, model: Any, config: Any) -> None:
        self._layers = dict(model.named_modules())
        kinds = sorted({name.rpartition(".")[2] for name in self._layers})
        self._adapter_manager = gaps.Parts(
            "LoRAModelManager", model=model, supported_lora_modules=kinds, packed_modules_mapping={}
        )
        self.lora_config = gaps.Parts(
            "LoRAConfig", max_lora_rank=config.max_lora_rank, lora_dtype=config.model_config.dtype
        )
        self._capacity = config.max_cpu_loras or config.max_loras
        self.vocab_size = config.model_config.hf_config.get_text_config().vocab_size
        self.max_position_embeddings = config.model_config.max_model_len
        self.adapters: dict[int, LoRAModel] = {}
        """The one that was used last comes last."""

    def _load_adapter(self, lora_request: Any) -> LoRAModel:
        folder = get_adapter_absolute_path(lora_request.lora_path)
        helper = PEFTHelper.from_local_dir(folder)
        helper.validate_legal(self.lora_config)
        options = {"lora_model_id": lora_request.lora_int_id, "dtype": self.lora_config.lora_dtype}
        kinds = self._adapter_manager.supported_lora_modules
        return LoRAModel.from_local_checkpoint(folder, kinds, peft_helper=helper, **options)

    def add_adapter(self, lora_request: Any) -> bool:
        """As in vLLM, an id that it still holds is not read again, even if the files have changed."""
        number = lora_request.lora_int_id
        adapter = self.adapters.pop(number, None)
        if adapter is None or lora_request.load_inplace:
            adapter = self._load_adapter(lora_request)
        self.adapters[number] = adapter
        if len(self.adapters) > self._capacity:
            del self.adapters[next(iter(self.adapters))]
        return True

    @contextlib.contextmanager
    def applied(self, adapter_id: int) -> Iterator[None]:
        """As in vLLM, a matrix for a layer that the model lacks is passed over."""
        with contextlib.ExitStack() as undo, torch.no_grad():
            for name, delta in self.adapters[adapter_id].deltas.items():
                layer = self._layers.get(name)
                if name == "lm_head" or ".experts" in name or not isinstance(layer, (nn.Linear, type(None))):
                    telling.refuse(f"a vllm adapter for {name}")
                if layer is not None:
                    # As a part of the layer, it is among the weights that the observer sees sampled from.
                    layer.adapter = delta
                    undo.callback(delattr, layer, "adapter")
                    undo.enter_context(layer.register_forward_hook(delta.add_to_output))
            yield
