"""Exports the states that enter the LM head, for training a draft model elsewhere. docs/model.md has the contract."""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qualification.reference import tensor_files
from qualification.reference.model.transformer import Actor
from qualification.reference.training import storage

SCHEMA_VERSION = 1
HEAD_FILE = "head.safetensors"


@dataclass(frozen=True)
class DraftSequence:
    sample_id: int
    token_ids: list[int]
    loss_mask: list[int]
    """1 at each position whose next token is a target."""
    weight_versions: list[str]
    """Those that generated it: none if unknown, several if mixed."""
    group_id: int | None = None
    rollout_id: int | None = None


def token_map(sequences: Sequence[DraftSequence]) -> dict[str, Any]:
    offsets = [0, *itertools.accumulate(len(sequence.token_ids) for sequence in sequences)]
    if any(len(sequence.loss_mask) != len(sequence.token_ids) or sequence.loss_mask[-1] for sequence in sequences):
        raise ValueError("a mask must be as long as its sequence, and cannot select the last token")
    selected = [
        {
            "sample_id": sequence.sample_id,
            "token_position": position,
            "packed_position": offset + position,
            "target_token_id": sequence.token_ids[position + 1],
        }
        for sequence, offset in zip(sequences, offsets, strict=False)
        for position, chosen in enumerate(sequence.loss_mask)
        if chosen
    ]
    if not selected or len({sequence.sample_id for sequence in sequences}) < len(sequences):
        raise ValueError("a batch needs distinct sample ids and at least one selected token")
    return {
        "sequences": list(map(dataclasses.asdict, sequences)),
        "sequence_offsets": offsets,
        "selected_tokens": selected,
    }


class Round:
    """The batches of one policy version, within a budget of bytes in which the head counts once."""

    def __init__(self, actor: Actor, run: Path, number: int, version: str, tokenizer_digest: str, budget: int) -> None:
        self.actor, self.folder, self.batches = actor, run / f"round-{number}", 0
        self.left = budget - actor.lm_head.weight.nbytes
        self.identity = {
            "schema_version": SCHEMA_VERSION,
            "run_id": run.name,
            "round_id": number,
            "policy_source_version": version,
            "head_source_version": version,
            "model_tag": "actor",
            "model_config_digest": hashlib.sha256(repr(actor.model.config).encode()).hexdigest(),
            "tokenizer_digest": tokenizer_digest,
            "capture_point": "lm_head_input",
            "head_snapshot_ref": HEAD_FILE,
            "layer_ids": [],
            **dict.fromkeys(("tp", "pp", "cp", "dp"), 1),
        }
        if self.left < 0:
            raise ValueError(f"the head alone is larger than the budget of {budget:,} bytes")
        self.folder.mkdir(parents=True)
        self._publish({HEAD_FILE: {"weight": actor.lm_head.weight}})

    @torch.no_grad()
    def features(self, sequences: Sequence[DraftSequence]) -> Tensor:
        """Of one packed row. The trunk's output is the head's input, so no hook is needed."""
        device = self.actor.lm_head.weight.device
        tokens = torch.tensor([[token for sequence in sequences for token in sequence.token_ids]], device=device)
        positions = torch.cat([torch.arange(len(sequence.token_ids), device=device) for sequence in sequences])
        states: Tensor = self.actor.model(tokens, None, positions[None])[0]
        return states

    def add(self, sequences: Sequence[DraftSequence]) -> None:
        name, mapping = f"batch-{self.batches:04d}", token_map(sequences)
        features = self.features(sequences)[[token["packed_position"] for token in mapping["selected_tokens"]]]
        if features.nbytes > self.left:
            raise ValueError(f"{name} has {features.nbytes:,} bytes, and {self.left:,} of the budget are left")
        manifest = self.identity | {
            "feature_batch_id": f"{self.folder.name}/{name}",
            "dtype": str(features.dtype).removeprefix("torch."),
            "token_map": mapping,
            "payload_ref": f"{name}.safetensors",
            "byte_count": features.nbytes,
            "hidden_size": features.shape[1],
            "ready": True,
        }
        self._publish({f"{name}.safetensors": {"features": features}, f"{name}.json": manifest})
        self.batches, self.left = self.batches + 1, self.left - features.nbytes

    def _publish(self, files: dict[str, Any]) -> None:
        """In order, and all or none."""
        partial = self.folder / ".partial"
        try:
            for name, content in files.items():
                (storage.write_json if name.endswith(".json") else tensor_files.write)(partial, content)
                partial.rename(self.folder / name)
        except BaseException:
            for name in (partial.name, *files):
                (self.folder / name).unlink(missing_ok=True)
            raise
