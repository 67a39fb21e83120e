import pytest

from support.machine import machine


@pytest.fixture(params=["auto-root", "auto-user", "copy-root", "copy-user"])
def anywhere(request):
    """In both modes, as root and as another user."""
    isolation, user = request.param.split("-")
    with machine(isolation, as_root=user == "root") as made:
        yield made


@pytest.fixture
def layered():
    with machine("auto", as_root=False) as made:
        yield made


@pytest.fixture
def copied():
    with machine("copy", as_root=False) as made:
        yield made
