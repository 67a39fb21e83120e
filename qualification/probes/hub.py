"""Fetches one revision of a model from the Hugging Face Hub, into the subject's own cache."""

from __future__ import annotations

from typing import Any

FILES = ["*.json", "*.safetensors", "*.jinja", "*.model", "*.txt", "*.py"]


def observe(request: dict[str, Any]) -> str:
    from huggingface_hub import snapshot_download

    return str(
        snapshot_download(request["id"], revision=request["revision"], allow_patterns=FILES, ignore_patterns=["*/*"])
    )
