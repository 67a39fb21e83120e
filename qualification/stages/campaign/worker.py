"""The harness on a cluster's nodes.

Usage: worker FOLDER step OBJECTIVE STEP N | survey RESERVATION NODE | allocation RESERVATION | conduct RESERVATION ADDRESS
"""

import os
import signal
import sys
import tempfile
from pathlib import Path

from qualification.core.command import Cancelled
from qualification.core.folder import Folder
from qualification.core.session import Shell
from qualification.core.subject import JIT_CACHES, Subject, with_interpreters_bin
from qualification.launch.local import LocalLauncher
from qualification.stages.campaign import batch, state, step, survey
from qualification.stages.campaign.conductor import Conductor
from qualification.stages.campaign.state import Blocked, Job


def _work_in(job: Job, shell: Shell, action: str, reservation: int, *rest: str) -> None:
    out = job.records / state.RESERVATIONS / str(reservation)
    try:
        if action == "survey":
            node = survey.look(shell, job.path, [job.model, job.prompts], job.config.device == "cuda")
            (out / state.NODES).record(f"{rest[0]}.json", node)
        elif action == "allocation":
            batch.allocation(job, shell, reservation)
        else:
            shared = {k: v for k, v in os.environ.items() if k.startswith(("QUALIFY_SERVICE_", "SLURM_MASTER_NODE"))}
            conductor = Conductor(job, shell, reservation, rest[0], shared | {"RAY_ADDRESS": rest[0]}, print)
            conductor.conduct(job.config.slurm.nodes, metering=False)
            out.record(state.DONE_FILE, {})
    except Blocked as blocked:
        out.record(state.OBSTACLE_FILE, blocked.obstacle)


def main(folder: str, action: str, *arguments: str) -> None:
    job, launcher = Folder(Path(folder)).read(state.JOB_FILE, Job), LocalLauncher(64)

    def stop(*_: object) -> None:
        launcher.cancel()

    signal.signal(signal.SIGTERM, stop)
    # Shared, since the trainer's workers on other nodes write to it too.
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=job.path, ignore_cleanup_errors=True) as scratch:
        env = with_interpreters_bin(dict(os.environ, PWD=job.cwd), job.python)
        env |= {name: f"{scratch}/caches/{cache}" for name, cache in JIT_CACHES.items() if job.fresh_caches}
        shell = Shell(Subject(job.python, Path(job.cwd), env | job.env, job.env), Path(scratch), launcher)
        try:
            if action == "step":
                step.run(job, shell, arguments[0], arguments[1], int(arguments[2]))
            else:
                _work_in(job, shell, action, int(arguments[0]), *arguments[1:])
        except Cancelled:
            sys.exit("stopped from outside")


if __name__ == "__main__":
    main(*sys.argv[1:])
