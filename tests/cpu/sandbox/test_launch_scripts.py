"""What launch scripts do to a machine works or is refused, and never harms it."""

import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from support.clusters import until


def shell(machine, script, **keys):
    """The log of a script that must end well."""
    ran = machine.check("", command=["bash", "-ec", script + "\necho finished"], **keys)
    assert machine.log().endswith("finished\n"), (ran, machine.log())
    return machine.log()


def test_no_disk_is_mounted(anywhere):
    if anywhere.user:
        pytest.skip("only root may mount")
    disk = anywhere.keep("disk.img")
    program = f"import ctypes; assert ctypes.CDLL(None).mount({bytes(disk)!r}, b'/mnt', b'ext4', 0, None) == 0"
    ran = anywhere.check(program)
    assert ran.trouble == {"training.would-write": "incomplete"}, ran
    assert anywhere.refusals("write") == {"the mount at /mnt"}


def test_shared_memory_from_before_is_kept_and_the_runs_own_is_removed(copied):
    made = subprocess.run(["ipcmk", "-M", "100"], user=copied.user, capture_output=True, text=True, check=True)
    earlier = made.stdout.split()[-1]
    try:
        log = shell(copied, f"new=$(ipcmk -M 100 | cut -d' ' -f4); ipcrm -m $new -m {earlier}; echo $new")
        left = [line.split()[1] for line in Path("/proc/sysvipc/shm").read_text().splitlines()]
        assert earlier in left and log.split()[0] not in left
    finally:
        subprocess.run(["ipcrm", "-m", earlier], check=False)


def test_what_a_real_job_puts_into_a_runs_temporary_folder_is_kept(copied):
    common = Path(f"/tmp/outputs-{copied.root.name}")

    def real_job():
        until((common / "模型" / ("点" * 60)).exists, 60)
        (common / "real.pt").write_text("weights")
        os.chown(common / "real.pt", copied.user, -1)

    (job := threading.Thread(target=real_job)).start()
    script = f"""
        mkdir -p {common}.new/模型 && touch {common}.new/模型/{"点" * 60} && mv {common}.new {common}
        until [ -s {common}/real.pt ]; do sleep 0.05; done
        rm {common}/real.pt || true
    """
    try:
        shell(copied, script, timeout=60)
        assert [(path.name, path.read_text()) for path in common.iterdir()] == [("real.pt", "weights")]
    finally:
        job.join()
        shutil.rmtree(common, ignore_errors=True)


def test_a_script_finds_the_hosts_address_and_can_walk_shared_memory(layered):
    outside = subprocess.run(["hostname", "-I"], capture_output=True, text=True, check=True).stdout.split()
    log = shell(layered, 'hostname -I; find /dev/shm >/dev/null 2>errors || true; test -z "$(grep levels errors)"')
    assert {address for address in outside if ":" not in address} <= set(log.split())


def test_a_copy_shows_what_the_project_has(copied):
    root = copied.project.root
    for number in range(3):
        os.utime(copied.keep(f"project/step-{number}/model.pt").parent, (1000 - number, 1000 - number))
    copied.keep("project/.cache/note", b"cached\n")
    copied.keep("closed/data/rows", b"rows\n").parents[1].chmod(0o311)
    (root / "data").symlink_to(copied.root / "closed/data")
    (copied.project.tmp / "staged").write_text("staged\n")
    script = """
        ls -td step-* | head -n 1
        cat data/rows $TMPDIR/staged $XDG_CACHE_HOME/note
        mkdir -p $DATA_CACHE && echo tokens >$DATA_CACHE/tokens && cat cache/tokens
    """
    log = shell(copied, script, env={"XDG_CACHE_HOME": ".cache", "DATA_CACHE": str(root / "cache")})
    assert log.split() == ["step-0", "rows", "staged", "cached", "tokens", "finished"]


def test_a_work_folder_in_the_project_is_not_copied_into_itself(copied):
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, copied.user, -1)
        plan = f'[[training]]\ncommand = ["touch", "{folder}/new"]\nisolation = "copy"\n'
        Path(folder, "qualify.toml").write_text(plan)
        options = ["--plan", f"{folder}/qualify.toml", "--work", folder, "--out", f"{folder}/evidence"]
        os.chown(copied.root, copied.user, -1)
        ran = copied.project.qualify("run", "--json", *options, TMPDIR=folder)
        assert ran.status == 3 and not Path(folder, "new").exists(), ran
