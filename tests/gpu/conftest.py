import os

import pytest
import torch


@pytest.fixture(autouse=True)
def device():
    """QUALIFY_TEST_DEVICE=cpu rehearses these tests, which says nothing about a GPU."""
    wanted = os.environ.get("QUALIFY_TEST_DEVICE", "cuda")
    if wanted == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return wanted


@pytest.fixture
def cuda(device):
    if device != "cuda":
        pytest.skip("cannot be rehearsed on the CPU")
