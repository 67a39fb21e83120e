"""SLURM: the shape of a heterogeneous job, its command lines, and submitting, watching and cancelling one."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

CLIENT_SECONDS = 120
MAX_POLL_SECONDS = 15.0
# A user's defaults for these would hide our job, or keep it from being cancelled.
_FILTERS = ("SQUEUE_", "SCANCEL_", "SINFO_")
_TIME = re.compile(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)")


class SlurmError(Exception):
    """A client command is absent, or refused."""


class StillRunning(ConnectionError):
    """A job of ours could not be seen to end."""


@dataclass(frozen=True)
class Component:
    name: str
    nodes: int
    gpus_per_node: int
    options: Sequence[str]


def minutes(text: str) -> int:
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(f"write a time as HH:MM:SS or D-HH:MM:SS, not {text!r}")
    days, hours, whole, seconds = (int(part or 0) for part in match.groups())
    return (24 * days + hours) * 60 + whole + bool(seconds)


def sbatch(components: Sequence[Component], limit: int, log: Path, script: Path, gres: bool = True) -> list[str]:
    """Every component is written out in full, since only some options carry over from the first."""
    argv = ["sbatch", "--parsable", "--no-requeue", "--export=ALL", "--output=" + str(log).replace("%", "%%")]
    for number, part in enumerate(components):
        argv += ([":"] if number else []) + [f"--job-name={part.name}", f"--nodes={part.nodes}", f"--time={limit}"]
        argv += ([f"--gres=gpu:{part.gpus_per_node}"] if part.gpus_per_node and gres else []) + list(part.options)
    return [*argv, str(script)]


def srun(
    group: int | None, nodes: int, container: str, mounts: Sequence[str], names: Sequence[str], *more: str
) -> list[str]:
    """One task on each node. `names` are the variables that a container takes from the job, by name alone."""
    argv = ["srun", *([] if group is None else [f"--het-group={group}"]), f"--nodes={nodes}", f"--ntasks={nodes}"]
    argv += ["--overlap", "--kill-on-bad-exit=1", "--export=ALL", *more]
    if container:
        argv += [f"--container-image={container}", "--no-container-mount-home"]
        argv += [f"--container-mounts={','.join(mounts)}"] if mounts else []
        argv += [f"--container-env={','.join(names)}"] if names else []
    return argv


def call(argv: Sequence[str], env: Mapping[str, str]) -> str:
    """Not under a keeper: a submission or a cancellation must finish even while the run is being stopped."""
    try:
        done = subprocess.run(
            argv,
            env={name: value for name, value in env.items() if not name.startswith(_FILTERS)},
            capture_output=True,
            text=True,
            timeout=CLIENT_SECONDS,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SlurmError(f"{argv[0]}: {getattr(error, 'strerror', None) or 'no answer in time'}") from None
    if done.returncode:
        raise SlurmError(done.stderr.strip() or f"{argv[0]} exited with status {done.returncode}")
    return done.stdout


def counts_gpus(env: Mapping[str, str]) -> bool:
    """Whether the site hands GPUs out as GRES. Elsewhere they come with the node."""
    return bool(re.search(r"^GresTypes\s*=.*\bgpu\b", call(["scontrol", "show", "config"], env), re.MULTILINE))


def addresses(node_list: str, env: Mapping[str, str]) -> dict[str, str]:
    """By node name, in SLURM's order. A name need not resolve."""
    lines = call(["scontrol", "--oneliner", "show", "node", node_list], env).splitlines()
    known = {m[1]: m[2] for line in lines if (m := re.search(r"NodeName=(\S+).*?NodeAddr=(\S+)", line))}
    return {name: known.get(name, name) for name in call(["scontrol", "show", "hostnames", node_list], env).split()}


@dataclass(frozen=True)
class Job:
    """Its name is unique, so that an id which SLURM has given out again is never taken for ours."""

    name: str
    env: Mapping[str, str]

    def states(self) -> dict[str, str]:
        lines = call(
            ["squeue", "--all", "--noheader", "--me", f"--name={self.name}", "--format=%A %T"], self.env
        ).splitlines()
        return dict(line.split() for line in lines)

    def wait(
        self, check: Callable[[], None], queue_seconds: float, run_seconds: float, say: Callable[[str], None]
    ) -> bool:
        """Whether it left the queue by itself. A controller that does not answer for a while is waited for."""
        deadline, started, pause = time.monotonic() + queue_seconds, False, 0.5
        while time.monotonic() < deadline:
            with contextlib.suppress(SlurmError):
                if not (states := self.states()):
                    return True
                say(", ".join(f"job {number} {state.lower()}" for number, state in states.items()))
                if not started and "PENDING" not in states.values():
                    deadline, started = time.monotonic() + run_seconds, True
            wake, pause = time.monotonic() + pause, min(1.1 * pause, MAX_POLL_SECONDS)
            while time.monotonic() < wake:
                check()
                time.sleep(0.1)
        return False

    def cancel(self) -> None:
        """By name, which works even if the id never came back. Cancelling the first component cancels them all."""
        deadline = time.monotonic() + CLIENT_SECONDS
        call(["scancel", f"--user={os.getuid()}", f"--name={self.name}"], self.env)
        while self.states():
            if time.monotonic() > deadline:
                raise SlurmError("it is still in the queue")
            time.sleep(0.5)

    @contextlib.contextmanager
    def submitted(self, argv: Sequence[str]) -> Iterator[str]:
        """Yields the id. However this ends, the job does not outlive it, or else that is said."""
        try:
            yield call(argv, self.env).strip().partition(";")[0]
        finally:
            try:
                self.cancel()
            except SlurmError as error:
                raise StillRunning(f"the job {self.name} may still be running: {error}") from None
