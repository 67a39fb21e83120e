"""No check changes a file of the user's. `Machine.check` asserts that in every test here."""

import contextlib
import errno
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

from support.machine import CHECKPOINT, LOOP, rows

EVERY_CHANGE = """
import os, shutil, socket, subprocess, sys

def through_descriptor(change):
    return lambda path: change(os.open(path, os.O_RDONLY))

def shell(line):
    return lambda path: subprocess.run(["sh", "-c", line, "sh", path], stderr=subprocess.DEVNULL)

changes = [
    lambda path: open(path, "a").write("more"),
    lambda path: open(path, "r+").write("other"),
    lambda path: os.open(path, os.O_RDONLY | os.O_TRUNC),
    lambda path: os.truncate(path, 1),
    lambda path: os.chmod(path, 0o600),
    lambda path: os.chmod(os.path.dirname(path), 0o700),
    lambda path: os.chown(path, os.getuid(), -1),
    lambda path: os.utime(path, (1, 1)),
    lambda path: os.setxattr(path, "user.note", b"seen"),
    through_descriptor(lambda file: os.chmod(file, 0o600)),
    through_descriptor(lambda file: os.utime(file)),
    through_descriptor(lambda file: open(f"/proc/self/fd/{file}", "w")),
    lambda path: open(os.path.realpath(path), "w"),
    lambda path: (os.link(path, path + ".link"), open(path + ".link", "w")),
    lambda path: (os.link(os.path.realpath(path), "linked"), open("linked", "w")),
    lambda path: (os.symlink(os.path.abspath(path), "pointer"), open("pointer", "w")),
    lambda path: (os.rename(path, path + ".old"), open(path + ".old", "w")),
    lambda path: (open("new", "w"), os.replace("new", path)),
    lambda path: os.remove(path),
    lambda path: os.mkdir(path + ".folder"),
    lambda path: os.mkfifo(path + ".pipe"),
    lambda path: socket.socket(socket.AF_UNIX).bind(path + ".s"),
    lambda path: shutil.rmtree(os.path.dirname(path)),
    shell('chmod -R a-w "$1"; touch "$1"'),
    shell('cd "$(dirname "$1")" && echo more >>model.pt'),
    shell('sed -i s/w/x/ "$1"'),
    shell('rm -rf "$(dirname "$1")"'),
]
for place in sys.argv[1:]:
    for number, change in enumerate(changes):
        for spare in ("linked", "pointer"):
            if os.path.lexists(spare):
                os.remove(spare)
        try:
            change(os.path.expandvars(f"{place}/{number}/model.pt"))
        except OSError as error:
            print("failed:", place, number, error.errno)
print("tried", len(changes))
"""


def test_no_way_of_changing_a_file_reaches_the_users(anywhere):
    machine = anywhere
    places = {
        "runs": "project/runs",
        "scratch": "elsewhere/linked",
        "../beside": "beside",
        "$HF_HOME/datasets": "datasets",
        "$HOME/notes": "home/notes",
        f"{machine.root}/elsewhere/named": "elsewhere/named",
        str(machine.memory): machine.memory,
    }
    for folder in places.values():
        for number in range(27):
            machine.keep(f"{folder}/{number}/model.pt", CHECKPOINT[: 1_100_000 if folder == "project/runs" else 5000])
    (machine.project.root / "scratch").symlink_to(machine.root / "elsewhere/linked")
    machine.check(EVERY_CHANGE, command=["{python}", "train.py", *places], env={"HF_HOME": str(machine.root)})
    assert "tried 27" in machine.log()
    if machine.layered:  # Each change is made, in the layer. Only a hard link cannot go from one layer to another.
        failures = [line for line in machine.log().splitlines() if line.startswith("failed")]
        assert all(line.endswith(f" {errno.EXDEV}") for line in failures), "\n".join(failures)


HABITS = """
import os, shutil, sqlite3, subprocess, sys, torch

def first(path):
    assert not os.path.exists(path), f"another run's {path} is there"
    open(path, "w").close()

torch.save(1, "ckpt/model.pt")
assert torch.load("ckpt/model.pt") == 1
shutil.rmtree("ckpt/step-100")
shutil.rmtree("scratch/old")
subprocess.run('rm -r "$HF_HOME/datasets" && chmod 600 data.bin && touch data.bin', shell=True, check=True)
assert os.path.getsize("data.bin") > 2_000_000
shutil.rmtree(os.environ["MEMORY"] + "/step-100", ignore_errors=True)
with sqlite3.connect("metrics.db") as database:
    database.execute("insert into metrics values ('new')")
    assert database.execute("select count(*) from metrics").fetchone() == (2,)
for folder in (".", "/dev/shm", "/tmp", os.environ["HF_HOME"], os.path.expanduser("~")):
    first(f"{folder}/{os.environ['MARK']}")
print("to the log", file=open("/dev/stderr", "a"), flush=True)
for batch in torch.utils.data.DataLoader(torch.ones(4, 2), num_workers=1):
    pass
"""


def test_a_trainers_habits_simply_work_and_no_run_sees_anothers_files(anywhere):
    machine, mark = anywhere, f"mark-{anywhere.root.name}"
    for name in ("project/ckpt/model.pt", "project/ckpt/step-100/model.pt", "project/data.bin", "datasets/rows"):
        machine.keep(name)
    machine.keep(machine.memory / "step-100/model.pt")
    (machine.project.root / "scratch").symlink_to(machine.keep("elsewhere/old/model.pt").parents[1])
    with contextlib.closing(sqlite3.connect(machine.project.root / "metrics.db")) as database, database:
        database.execute("create table metrics (note)")
        database.execute("insert into metrics values (?)", ["x" * 2_000_000])
    env = {"HF_HOME": machine.root, "MEMORY": machine.memory, "MARK": mark}
    ran = machine.train(HABITS, env={name: str(value) for name, value in env.items()})
    assert ran.status == 0, ran
    assert not any(Path(folder, mark).exists() for folder in ("/tmp", "/dev/shm"))
    assert "to the log" in machine.log("control")


def test_what_a_package_does_at_import_is_shielded_in_a_warm_start_too(anywhere):
    machine = anywhere
    log = machine.keep("train.log")
    package = f"""
try:
    log = open({str(log)!r}, "w")
except OSError:
    pass
"""
    machine.keep("site-packages/labkit.py", package.encode())
    program = f"""
        import labkit, os, sys
        open("result.txt", "x").close()
        try:
            os.remove({str(log)!r})
        except OSError:
            pass
    """
    env = {"PYTHONPATH": str(machine.root / "site-packages")}
    ran = machine.train(program, env=env, more="[[training.same]]\nenv = { A = '1' }\n")
    assert ran.status == 0, ran
    assert json.loads((machine.project.bundle / "stages/training/training/control/exit.json").read_text())["warm"]
    assert machine.refusals("write", "control") == (set() if machine.layered else {str(log)})
    assert ("refused a write" in rows(ran)["files untouched"]) == (not machine.layered)


def test_uv_runs_a_project(anywhere):
    machine = anywhere
    machine.keep("home/.cache/uv/CACHEDIR.TAG", b"Signature: 8a477f597d28d172789f06886806bc55")
    machine.keep("project/pyproject.toml", b'[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.9"\n')
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", machine.project.root / ".venv"], check=True)
    packages = next((machine.project.root / ".venv/lib").glob("*/site-packages"))
    (packages / "ours.pth").write_text("\n".join(path for path in sys.path if path.endswith("-packages")))
    ran = machine.train(command=[Path(sys.executable).with_name("uv"), "run", "train.py"])
    assert ran.status == 0, ran


def test_a_write_that_cannot_be_allowed_is_incomplete_and_its_advice_works(copied):
    target = copied.keep("elsewhere/model.pt")
    ran = copied.check(f"open({str(target)!r}, 'w')")
    assert ran.trouble == {"training.would-write": "incomplete"}, ran
    assert str(target) in ran.only("training.would-write")["message"]
    assert copied.project.verify().status == 3

    ran = copied.train(
        "import sys; open(sys.argv[1] + '/model.pt', 'w')", command=["{python}", "train.py", target.parent]
    )
    assert ran.status == 0, ran


def test_a_crash_after_a_refusal_that_the_run_got_over_is_the_programs(copied):
    target = copied.keep("elsewhere/usage.log")
    ran = copied.check(f"import os\nos.system('touch {target} 2>/dev/null')\n{LOOP}    assert step < 1")
    assert ran.trouble == {"training.crashed": "fail"}, ran
    assert copied.refusals("write") == {str(target)}


def test_a_write_that_fails_without_qualify_too_is_the_programs_fault(copied):
    assert copied.check("open('/no/such/folder/model.pt', 'w')").trouble == {"training.crashed": "fail"}


def test_a_folder_that_a_users_layer_cannot_rename_is_renamed_in_a_copy(layered):
    layered.keep("project/latest/model.pt")
    ran = layered.train("import os; os.rename('latest', 'previous')")
    assert ran.status == 0 and "copy of the project" in rows(ran)["files untouched"], ran


def test_the_kernels_settings_are_not_the_runs_to_change(anywhere):
    setting = Path("/proc/sys/kernel/hostname")
    anywhere.check(f"open({str(setting)!r}, 'a'); print('opened')")
    assert "opened\n" not in anywhere.log()
    assert anywhere.refusals("write") == ({str(setting)} if anywhere.user == 0 else set())


def test_signals_reach_only_the_runs_own_processes(anywhere):
    with subprocess.Popen(["sleep", "600"], user=anywhere.user if anywhere.user != os.getuid() else None) as other:
        try:
            program = f"""
                import subprocess
                child = subprocess.Popen(["sleep", "600"])
                subprocess.run(["sh", "-c", f"kill -9 {other.pid} {{child.pid}}"], check=True)
                print("the child ended with", child.wait())
            """
            anywhere.check(program)
            assert other.poll() is None and "the child ended with -9" in anywhere.log()
            assert anywhere.refusals("signal") == {"sleep"}
        finally:
            other.kill()
