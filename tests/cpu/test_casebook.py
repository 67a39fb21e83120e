"""Some published faults, on the releases that had them and those that fixed them. The rest is a benchmark."""

import subprocess
import sys

import pytest

from support.project import ROOT

CHECK = """
import sys, pathlib
from benchmarks import cases
name, scratch, written = sys.argv[1], pathlib.Path(sys.argv[2]), sys.argv[3] == 'written'
checked = [cases.check(name, side, scratch / side, written) for side in cases.SIDES]
print(*((own.verdict, own.findings) for own in checked), sep="\\n", file=sys.stderr)
print([cases.load()[name].fires(own) for own in checked])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("datasets-map", "written"),
        pytest.param("lightning-validation", "bare", marks=pytest.mark.long),
        pytest.param("grpo-attention-mask", "bare", marks=pytest.mark.long),
    ],
)
def test_a_case_fires_on_the_faulty_release_and_not_on_the_fixed_one(tmp_path, frameworks, name, how):
    done = subprocess.run([sys.executable, "-c", CHECK, name, tmp_path, how], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.endswith("[True, False]\n"), done.stderr
