"""What qualify does in every process that it compares bit for bit, whether or not it observes it."""

import subprocess
import sys

import pytest
import torch

from support.project import table
from support.toy import TRAINER, toy

# MKL takes this variable for its choice of kernels only while it has made none, and never chooses 1 by itself.
ASK_MKL = """
import ctypes, os, torch
os.putenv("MKL_VML_DEBUG_CPU_TYPE", "1")
print("chosen:", ctypes.CDLL(torch.__path__[0] + "/lib/libtorch_cpu.so").mkl_vml_serv_cpu_detect() != 1)
"""
TRAIN = f"import runpy; runpy.run_path({str(TRAINER)!r})"
# As a tool that adds itself to the path would write it.
CHAINING = """
import importlib.machinery, os, sys
print("own sitecustomize")
others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others):
    exec(open(spec.origin).read(), {"__file__": spec.origin})
"""
IMPORT_STUB = "import sys; sys.path.insert(0, 'stubs'); import {0}; print('imported', {0}.__file__)"
with_mkl = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL")


def logs(project):
    return [path.read_text() for path in project.bundle.glob("stages/**/output.log")]


@with_mkl
def test_torch_leaves_the_choice_of_kernels_to_the_first_threads_that_ask():
    done = subprocess.run([sys.executable, "-c", ASK_MKL], capture_output=True, text=True, timeout=100)
    assert done.stdout == "chosen: False\n", done.stderr


@with_mkl
def test_the_kernels_are_chosen_before_an_observed_program_can_race_for_them(project):
    project.run(table("[[training]]", command=["{python}", "-c", ASK_MKL]))
    assert logs(project) == ["chosen: True\n"]


@with_mkl
@pytest.mark.parametrize("preload", [["torch"], pytest.param([], marks=[pytest.mark.slow, pytest.mark.long])])
def test_the_kernels_are_chosen_in_every_phase_of_a_resume_check(project, preload):
    train = ["{python}", project.write("train.py", ASK_MKL + TRAIN), "--out", "{out}", "--stop", "{stop}"]
    ran = project.run(toy(train=train, resume=[*train, "--resume"], preload=preload))
    assert ran.status == 0 and len(logs(project)) >= 5, ran
    assert all("chosen: True" in log for log in logs(project))


@pytest.mark.parametrize("plan", [toy(), table("[[training]]", command=["{python}", "-c", "pass"])])
def test_a_sitecustomize_that_looks_for_another_runs_once(project, plan):
    project.run(plan, PYTHONPATH=str(project.write("site/sitecustomize.py", CHAINING).parent))
    assert {log.count("own sitecustomize") for log in logs(project)} == {1}


@pytest.mark.parametrize("stub", ["", "def ones(size): return [1] * size"])
def test_a_stub_that_is_named_torch_can_still_be_imported(project, stub):
    project.write("stubs/torch.py", stub)
    train = ["{python}", "-c", IMPORT_STUB.format("torch"), "{out}", "{stop}"]
    project.run(toy(train=train, resume=train, preload=[]))
    assert logs(project) and all(log.startswith("imported") and "stubs/torch.py" in log for log in logs(project))


@pytest.mark.parametrize("module", ["torch", "numpy.random"])
def test_a_stub_that_cannot_be_seeded_is_no_crash_of_the_observed_program(project, module):
    for name in {module.partition(".")[0], module}:
        project.write(f"stubs/{name.replace('.', '/')}/__init__.py", "")
    ran = project.run(table("[[training]]", command=["{python}", "-c", IMPORT_STUB.format(module)]))
    assert (ran.status, ran.trouble) == (3, {"harness.error": "incomplete"}), ran
    assert ran.only("harness.error")["message"] == "the observer broke"
