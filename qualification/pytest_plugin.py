"""`pytest --qualify`. Without that flag, this module is all that pytest imports."""

import os

import pytest

INSIDE = "QUALIFY_UNDER_PYTEST"
"""A plan's own `[[tests]]` may run pytest with the same options, and must not collect the plan again."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("qualify")
    group.addoption("--qualify", action="store_true", help="Add a test for each entry of qualify's plan.")
    group.addoption("--qualify-plan", metavar="FILE", help="Default: qualify.toml.")
    group.addoption("--qualify-stage", metavar="S", action="append", default=[], help="As --stage. Default: cpu.")
    group.addoption("--qualify-python", metavar="EXE", help="The subject's interpreter.")
    group.addoption("--qualify-strict", action="store_true", help="Fail on warnings too.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if session.config.getoption("qualify") and INSIDE not in os.environ:
        from qualification.pytest_items import collect

        items += collect(session)
