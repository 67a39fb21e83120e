"""A row's scores must not depend on its padding or its neighbours."""

import pytest

from support.observed import TORCHRUN, check, checks

long = [pytest.mark.slow, pytest.mark.long]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("healthy", ""),
        ("absolute", "its padding on the left"),
        pytest.param("pooled", "its padding on the left", marks=long),
        pytest.param("unmasked", "the model was given no mask", marks=long),
        pytest.param("packed", "", marks=long),
        pytest.param("packed-leaking", "the sequence before it", marks=long),
    ],
)
def test_padding_and_packing(project, kind, words):
    ran = check(project, "padded.py", kind, options=["--updates", "2"])
    assert ran.trouble == ({"training.padding": "fail"} if words else {}) and "padding" in checks(ran), ran
    assert not words or words in ran.only("training.padding")["message"]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "sharding", "is_faulty"),
    [
        ("healthy", "fsdp", False),
        ("absolute", "fsdp2", True),
        ("packed", "fsdp2", False),
        ("packed-leaking", "fsdp", True),
    ],
)
def test_padding_of_a_sharded_model(project, kind, sharding, is_faulty):
    ran = check(project, *TORCHRUN, "padded.py", kind, sharding, options=["--updates", "2"])
    assert ran.trouble == ({"training.padding": "fail"} if is_faulty else {}) and "padding" in checks(ran), ran
