"""The worked example of CONTRIBUTING.md runs as it is printed."""

import importlib
import re
import runpy
import sys
from pathlib import Path

import pytest

from qualification import checks
from qualification.checks import registry
from qualification.probes.observer import observer, recorders
from qualification.probes.observer.listener import Entry
from support.project import ROOT


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Its three files, and its two lines in the registries. Yields its test."""
    blocks = re.findall(r"```python\n# (\S+)\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)
    for name, source in blocks:
        assert (ROOT / name).parent.is_dir()
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(source)
    for package in (recorders, checks):
        added = tmp_path / Path(*package.__name__.split("."))
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(added)])
    monkeypatch.setitem(observer.REGISTRIES, recorders.__name__, (*recorders.REGISTRY, Entry("peaks:Peaks")))
    check = importlib.import_module("qualification.checks.peaks").CHECK
    monkeypatch.setattr(registry, "CHECKS", [*registry.CHECKS, check])
    (test,) = [
        value for name, value in runpy.run_path(str(tmp_path / blocks[-1][0])).items() if name.startswith("test_")
    ]
    yield test
    for package in (recorders, checks):
        sys.modules.pop(f"{package.__name__}.peaks", None)


@pytest.mark.parametrize("case", [0, 1], ids=["clean", "faulty"])
def test_a_check_is_three_files_and_two_lines(example, tmp_path, case):
    (parametrised,) = example.pytestmark
    example(tmp_path, *parametrised.args[1][case])
