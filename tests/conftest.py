import pytest
from hypothesis import HealthCheck, settings

from support.project import FRAMEWORKS, Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def frameworks():
    """An interpreter with TRL, Transformers and Ray, and nothing of ours."""
    assert FRAMEWORKS.exists(), "run the slow tests with `scripts/test --all`, which sets this environment up"
    return FRAMEWORKS
