"""Real Ray and real SLURM on this one machine, inside a network namespace from which nothing can get out."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from qualification.probes import closed_ray

ADDRESS = "192.0.2.1"
SLURM_SETTINGS = {
    "ClusterName": "test",
    "SlurmUser": "root",
    "ProctrackType": "proctrack/linuxproc",
    "TaskPlugin": "task/none",
    "MpiDefault": "none",
    "SelectType": "select/cons_tres",
    "SlurmdParameters": "config_overrides",
    "SchedulerParameters": "bf_interval=1",  # Only backfill starts a heterogeneous job.
    "GresTypes": "gpu",
    "KillWait": 5,
}


def until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result


class Network:
    def __init__(self, stack):
        self.stack, self.prefix, self.env = stack, [], dict(os.environ)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        holder = self.start("unshare", "--net", "sleep", "3600")
        until(lambda: psutil.Process(holder.pid).name() == "sleep")
        self.prefix = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.call("ip", "link", "set", "lo", "up")
        # For nodes that must have an address other than 127.0.0.1.
        self.call("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")

    def call(self, *command):
        done = subprocess.run(
            [*self.prefix, *map(str, command)], env=self.env, capture_output=True, text=True, timeout=120
        )
        return done.stdout.strip()

    def start(self, *command):
        log = self.stack.enter_context((self.folder / "daemons.log").open("a"))
        process = subprocess.Popen([*self.prefix, *map(str, command)], env=self.env, stdout=log, stderr=log)
        self.stack.callback(end, process)
        return process

    def trace(self):
        """From now on, every address that a program started here tries is noted."""
        calls = "--trace=connect,sendto,sendmsg,sendmmsg"
        # With --daemonize the program keeps its process id, and so its signals.
        self.prefix += ["strace", "--daemonize", "--follow-forks", "--seccomp-bpf", calls, "--signal=none", "-s0"]
        self.prefix += ["--output-append-mode", f"--output={self.folder}/calls"]

    def addresses_tried(self):
        found = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (self.folder / "calls").read_text())
        return {address.removeprefix("::ffff:") for address in found}

    def ray_node(self, python, head):
        role = (
            ["--head", "--port=6390", "--include-dashboard=false", f"--temp-dir={self.folder}/ray"]
            if head
            else ["--address=127.0.0.1:6390"]
        )
        self.env[closed_ray.NODES] = ADDRESS
        ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        process = self.start(
            python,
            closed_ray.__file__,
            "start",
            "--block",
            "--num-cpus=1",
            "--object-store-memory=100000000",
            *ports,
            *role,
        )
        until(lambda: any(child.name() == "raylet" for child in descendants(process)) or process.poll(), 60)
        assert process.poll() is None, (self.folder / "daemons.log").read_text()
        return process

    def slurm(self, nodes, gres=True, partition="", address="127.0.0.1"):
        folder, host = self.folder, socket.gethostname().partition(".")[0]
        (folder / "key").write_bytes(os.urandom(1024))
        (folder / "key").chmod(0o600)
        (folder / "gres.conf").write_text("Name=gpu File=/dev/null\n" * gres)
        places = {
            "StateSaveLocation": folder,
            "SlurmdSpoolDir": f"{folder}/spool-%n",
            "SlurmdPidFile": f"{folder}/%n.pid",
        }
        places |= {
            "SlurmctldPidFile": f"{folder}/controller.pid",
            "SlurmctldHost": f"{host}(127.0.0.1)",
            "AuthInfo": f"socket={folder}/munge",
        }
        lines = [f"{key}={value}" for key, value in (SLURM_SETTINGS | places).items() if gres or key != "GresTypes"]
        lines += [
            f"NodeName=n{n} NodeHostname={host} NodeAddr={address} Port={17000 + n} CPUs=2" + " Gres=gpu:1" * gres
            for n in range(nodes)
        ]
        (folder / "slurm.conf").write_text(
            "\n".join([*lines, f"PartitionName=test Nodes=ALL Default=YES State=UP {partition}\n"])
        )
        self.env["SLURM_CONF"] = str(folder / "slurm.conf")
        self.start(
            "munged",
            "--foreground",
            "--force",
            *(f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")),
            f"--socket={folder}/munge",
        )
        until((folder / "munge").exists)
        self.start("slurmctld", "-D", "-i")
        for number in range(nodes):
            self.start("slurmd", "-D", "-N", f"n{number}")
        until(lambda: self.call("sinfo", "--all", "--noheader", "--states=idle", "--format=%D") == str(nodes))


def descendants(process):
    with contextlib.suppress(psutil.Error):
        return [child for child in psutil.Process(process.pid).children(recursive=True) if child.is_running()]
    return []


def end(process):
    """It and all that it started."""
    for child in descendants(process):
        with contextlib.suppress(psutil.Error):
            child.kill()
    process.kill()
    process.wait()


@contextlib.contextmanager
def network():
    with contextlib.ExitStack() as stack:
        yield Network(stack)
