"""These tests need Transformers or DeepSpeed in their own process, so tests/cpu/test_stand_in_libraries.py runs them there."""

import importlib

import pytest

from support.libraries import standing_in


@pytest.fixture
def watched(tmp_path):
    with standing_in(tmp_path / "events") as watched:
        yield watched


@pytest.fixture
def vllm(watched):
    import torch

    yield importlib.import_module("vllm")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of a tiny model, and that model."""
    from support.trainers import tiny_llama

    folder = tmp_path_factory.mktemp("model")
    return str(folder), tiny_llama.save(folder)


@pytest.fixture
def start(vllm, saved):
    return lambda folder=saved[0], **options: vllm.LLM(str(folder), **{"dtype": "float32", **options})
