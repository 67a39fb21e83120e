"""Two published faults, on the releases that had them and those that fixed them. The rest is a benchmark."""

import subprocess
import sys

import pytest

from support.project import ROOT

CHECK = """
import sys, pathlib
from benchmarks import cases
name, scratch = sys.argv[1], pathlib.Path(sys.argv[2])
print([cases.check(name, side, scratch / side).fired(cases.load()[name].rules) for side in cases.SIDES])
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["datasets-map", "lightning-validation"])
def test_a_case_fires_on_the_faulty_release_and_not_on_the_fixed_one(tmp_path, frameworks, name):
    done = subprocess.run([sys.executable, "-c", CHECK, name, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.endswith("[True, False]\n"), done.stderr
