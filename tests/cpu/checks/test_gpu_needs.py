"""Whether a run stopped for want of a GPU, from logs that are written here."""

import pytest

from qualification.checks.check import Ending
from qualification.core import rules as common
from qualification.core.folder import Folder
from qualification.core.session import LOG_FILE
from qualification.training import gpu_needs
from support.written import history, trainer

CRASH = common.CRASHED.of("training")(LOG_FILE, "it exited with status 1")


def traceback(code, error, prefix=""):
    """The program's line led into torch, whose path names CUDA."""
    lines = ["Traceback (most recent call last):", '  File "/home/me/train.py", line 7, in <module>', f"    {code}"]
    lines += ['  File "/env/torch/cuda/amp/common.py", line 9, in inner', "    return call()", error]
    return "".join(f"{prefix}{line}\n" for line in lines)


NO_CUDA = traceback("model.to(device)", "AssertionError: Torch not compiled with CUDA enabled")
NO_TRITON = traceback("import triton", "ModuleNotFoundError: No module named 'triton'")
BUG = traceback("loss = total / count", "ZeroDivisionError: division by zero")
LAUNCHER = traceback("run(args)", "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:")
LACKS = {
    "a build for the CPU": NO_CUDA,
    "no driver": traceback("x.cuda()", "RuntimeError: Found no NVIDIA driver on your system."),
    "no NCCL": traceback("init('nccl')", "RuntimeError: Distributed package doesn't have NCCL built in"),
    "no accelerator": traceback("wait()", "RuntimeError: Cannot access accelerator device when none is available."),
    "a package": NO_TRITON,
    "a bare assertion": traceback("assert torch.cuda.is_available()", "AssertionError"),
    "the program's own words": "loading the data\nThis script requires a GPU.\n",
    "a shell's": "train.sh: line 3: nvidia-smi: command not found\n",
    "a rank's, before its launcher's": NO_CUDA + "W0101 Sending process 12 closing signal SIGTERM\n" + LAUNCHER,
    "one rank's, before another's": NO_CUDA + traceback("wait()", "RuntimeError: timed out", prefix="[rank1]: "),
    "the cause of another error": NO_TRITON
    + "\nThe above exception was the direct cause of the following exception:\n\n"
    + traceback("load()", "RuntimeError: the model could not be built"),
}
OWN_FAULTS = {
    "a bug": BUG,
    "a bug that names cuda": traceback("device = devices['cuda']", "KeyError: 'cuda'"),
    "a bug after a notice": "No GPU found, so the CPU is used\n" + BUG,
    "a bug after a traceback that was only logged": NO_TRITON + "going on without it\n" + BUG,
    "a bug and a warning at the exit": BUG + "UserWarning: CUDA is not available\n",
    "a package that needs no GPU": traceback("import pandas", "ModuleNotFoundError: No module named 'pandas'"),
    "a package with a like name": traceback("import apexcharts", "ModuleNotFoundError: No module named 'apexcharts'"),
    "no words": "",
}


@pytest.fixture
def logged(tmp_path):
    def write(text):
        (tmp_path / LOG_FILE).write_text(text)
        return Folder(tmp_path)

    return write


@pytest.mark.parametrize("log", LACKS.values(), ids=LACKS)
def test_a_lack_is_worth_stand_ins_and_is_never_a_failure(logged, log):
    run = history(lacks_gpu=True)
    assert gpu_needs.may_explain(Ending(run, CRASH), logged(log))
    finding = gpu_needs.blame(logged(log), run, "it")
    assert (finding.rule, finding.verdict) == ("training.needs-gpu", "incomplete")


@pytest.mark.parametrize("log", OWN_FAULTS.values(), ids=OWN_FAULTS)
@pytest.mark.parametrize("stand_ins", [None, ["CUDA"]])
def test_any_other_end_is_left_to_the_program(logged, log, stand_ins):
    assert gpu_needs.blame(logged(log), history(lacks_gpu=True, stand_ins=stand_ins), "it") is None


def test_on_a_host_with_a_gpu_a_lack_is_a_fault_of_the_environment(logged):
    assert gpu_needs.blame(logged(NO_CUDA), history(lacks_gpu=False), "it") is None


def test_the_finding_quotes_the_programs_own_line_and_the_answer_that_it_got(logged):
    finding = gpu_needs.blame(logged(NO_CUDA), history(lacks_gpu=True), "it")
    place, code, answer = finding.actual.splitlines()
    assert "train.py" in place and code == "model.to(device)" and answer.endswith("not compiled with CUDA enabled")
    assert "stand-ins" in finding.hint


def test_on_stand_ins_the_finding_says_that_none_offers_it(logged):
    finding = gpu_needs.blame(logged(NO_TRITON), history(lacks_gpu=True, stand_ins=[]), "it")
    assert finding.message.endswith("no stand-in offers that")


@pytest.mark.parametrize(
    "log",
    [
        traceback("assert torch.cuda.device_count() >= 2", "AssertionError"),
        traceback("start()", "ValueError: Requested 2 processes, but only 1 GPUs are available."),
    ],
)
def test_a_program_that_counts_too_few_gpus_is_told_how_to_get_more(logged, log):
    finding = gpu_needs.blame(logged(log), history(lacks_gpu=True, stand_ins=["CUDA"]), "it")
    assert finding.verdict == "incomplete" and "CUDA_VISIBLE_DEVICES=0,1" in finding.hint


def test_a_mere_mention_is_worth_stand_ins_only_for_a_run_that_failed_before_it_trained(logged):
    folder = logged(OWN_FAULTS["a bug that names cuda"])
    assert gpu_needs.may_explain(Ending(history(), CRASH), folder)
    assert not gpu_needs.may_explain(Ending(history(trainer()), CRASH), folder)
    assert not gpu_needs.may_explain(Ending(history()), folder)


def test_torchs_paths_are_no_mention(logged):
    assert not gpu_needs.may_explain(Ending(history(), CRASH), logged(BUG))
