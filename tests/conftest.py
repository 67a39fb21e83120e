import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support.project import FRAMEWORKS, ROOT, SMOLLM, Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def _set_up(python):
    assert python.exists(), "run the slow tests with `scripts/test --all`, which sets this environment up"
    return python


@pytest.fixture(scope="session")
def frameworks():
    """An interpreter with TRL, Transformers and Ray, and nothing of ours."""
    return _set_up(FRAMEWORKS)


@pytest.fixture(scope="session")
def verl():
    return _set_up(ROOT / ".venv-verl/bin/python")


@pytest.fixture(scope="session")
def openrlhf():
    return _set_up(ROOT / ".venv-openrlhf/bin/python")


@pytest.fixture(scope="session")
def for_checkouts():
    """An interpreter with what NeMo RL and slime import."""
    return _set_up(ROOT / ".venv-stacks/bin/python")


@pytest.fixture(scope="session")
def smollm(frameworks):
    """The folder of a real, small checkpoint."""
    fetch = "import sys, huggingface_hub as hub; print(hub.snapshot_download(sys.argv[1], revision=sys.argv[2], allow_patterns=sys.argv[3:]))"
    command = [frameworks, "-c", fetch, *SMOLLM, "*.json", "model.safetensors"]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=550).stdout.strip())
