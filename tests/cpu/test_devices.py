"""What a GPU host would bring about, shown on the CPU."""

import json
import subprocess
import sys
import sysconfig

import pytest

from support.gcc import library
from support.project import ROOT, table
from support.toy import toy

REFERENCE = [sys.executable, "-m", "qualification.reference"]


def test_a_spawned_rank_is_set_up_and_has_the_planted_fault_like_a_forked_one(project):
    for name, more in (("forked", []), ("spawned", ["--spawn"])):
        command = [*REFERENCE[:2], "qualification.reference.faults", "loss-without-temperature", "--ranks", "2"]
        subprocess.run([*command, "--stop", "1", "--out", project.root / name, *more], check=True, timeout=200)
    assert project.qualify("diff", "forked/checkpoint-1", "spawned/checkpoint-1").status == 0


@pytest.mark.slow
@pytest.mark.long
def test_megatron_stays_on_the_cpu_where_there_is_a_gpu(project):
    program = "import runpy, torch, megatron.core.optimizer, megatron.core.transformer\n"
    program += (
        "torch.cuda.is_available = lambda: True\nrunpy.run_module('qualification.reference', run_name='__main__')"
    )
    arguments = ["--backend", "megatron", "--stop", "1", "--out", project.root / "out"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, timeout=200)
    assert json.loads((project.root / "out/checkpoint-1/progress.json").read_text())["update"] == 1


@pytest.mark.slow
@pytest.mark.long
def test_megatrons_distributed_optimizer_on_two_ranks(project):
    keys = {"reference": "grpo", "backend": "megatron", "ranks": 2, "args": ["--distributed-optimizer"]}
    ran = project.run(table("[[resume]]", **keys) + table("[[resume]]", **keys, name="faulty", fault="drop-optimizer"))
    assert ran.only("resume.ok", "grpo") and ran.only("resume.diverged", "faulty"), ran
    assert "bucket_idx_0" in next(project.bundle.rglob("snapshot-3.json")).read_text()


@pytest.mark.parametrize(("wanted", "body", "status"), [(True, "pass", 0), (True, "exit(75)", 75), (False, "pass", 1)])
def test_an_offloading_trainer_leaves_before_its_memory_is_torn_down(wanted, body, status):
    program = f"""
import os
from qualification.reference.training.offload import without_teardown
pool = type("Pool", (), {{"__del__": lambda _, leave=os._exit: leave(1)}})()
with without_teardown({wanted}): {body}"""
    assert subprocess.run([sys.executable, "-c", program], timeout=200).returncode == status


@pytest.mark.parametrize(("call", "start"), [("cuInit", "cold"), ("cuDriverGetVersion", "warm")])
def test_a_preloaded_module_that_starts_the_driver_is_not_forked(project, call, start):
    source = "int on; int cuInit() { return on = 1; } int cuDriverGetVersion() { return 0; }"
    driver = library(project.root / "libcuda.so.1", source + "int cuDeviceGetCount() { return on ? 0 : 3; }")
    (site := project.root / "site").mkdir()
    (site / "asks.py").write_text(f"import ctypes; ctypes.CDLL({str(driver)!r}).{call}()")
    ran = project.run(toy(preload=["asks"]), PYTHONPATH=str(site))
    assert f"{start} start" in ran.only("resume.ok")["message"]


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_a_script_that_clears_the_machine_ends_only_its_own_processes(project, shell):
    """The stand-ins only record, so that a guard which fails harms nothing."""
    for name in ("pkill", "killall", "ray"):
        project.write(f"bin/{name}", f'#!/bin/sh\necho {name} "$@" >> {project.root}/calls\n').chmod(0o755)
    project.write("run.sh", 'pkill -9 trainer\nkillall trainer\nray stop --force\nray status\nexec "$@"')
    plan = toy().replace('["{python}"', f'["{shell}", "run.sh", "{{python}}"')
    plan += table("[subject]", python=project.bare_environment()[0])  # Its folder, which goes first, has no real Ray.
    assert project.run(plan, PATH=f"{project.root}/bin:{project.env['PATH']}").status == 0
    assert set((project.root / "calls").read_text().splitlines()) == {"pkill -s 0 -9 trainer", "ray status"}


@pytest.mark.slow
def test_the_action_runs_an_interpreter_that_cannot_find_its_library(project):
    needed, folder = library(project.root / "tool/lib/libmoved.so"), sysconfig.get_config_var("LIBDIR")
    (python := project.root / "tool/bin/python").parent.mkdir()
    flags = [
        f"-L{folder}",
        f"-lpython{sysconfig.get_config_var('LDVERSION')}",
        f"-Wl,-rpath,{folder}",
        f"-L{needed.parent}",
        "-lmoved",
    ]
    source = (
        b"int own(void), Py_BytesMain(int, char **); int main(int n, char **w) { return own() * Py_BytesMain(n, w); }"
    )
    subprocess.run(["gcc", "-x", "c", "-", "-o", python, *flags], input=source, check=True, timeout=60)
    subprocess.run([ROOT / "scripts/harness", python, project.root / "env"], check=True, timeout=200)
    ask = [project.root / "env/bin/python", "-c", "import os, sys; print(sys.prefix, 'LD_LIBRARY_PATH' in os.environ)"]
    assert subprocess.check_output(ask, env=project.env, text=True, timeout=60) == f"{project.root}/env False\n"
    assert subprocess.run([project.root / "env/bin/pip", "--version"], timeout=60).returncode == 0
