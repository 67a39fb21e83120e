"""The table that the stand-in for CUDA is held to must be true of a real GPU."""

import pytest
import torch
from gpu import behaviours


def test_a_real_gpu_gives_what_the_table_expects_of_one(cuda, tmp_path):
    assert_rows_hold(tmp_path, gpus=1)


def test_two_real_gpus_give_what_the_table_expects_of_them(cuda, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    assert_rows_hold(tmp_path, gpus=2)


def assert_rows_hold(folder, gpus):
    expected = {name: row.on_gpu for name, row in behaviours.ROWS.items() if row.gpus == gpus}
    assert {name: outcome["gave"] for name, outcome in behaviours.outcomes(folder, expected).items()} == expected
