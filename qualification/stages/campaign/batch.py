"""A campaign as a SLURM job: Ray in component 0, and a component for each service after it."""

import contextlib
import os
import secrets
import shlex
import socket
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from qualification.core import exits
from qualification.core.command import PROBES
from qualification.core.session import Shell
from qualification.io import atomic
from qualification.io.messages import count
from qualification.launch import slurm
from qualification.launch.slurm import Component, SlurmError
from qualification.probes import closed_ray
from qualification.stages.campaign import conductor, rules, services, state
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.services import Instance
from qualification.stages.campaign.state import Blocked, Job, Reservation

RAY_SECONDS = 600
# SLURM ends the job at its limit, and may take this long over it.
OVERTIME_SECONDS = 900
DRIVER = "conductor"
RAY_TOKEN = ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")
RAY_AUTH_MODE = "RAY_AUTH_MODE"
# An image has its own.
_SYSTEM_PREFIXES = ("/", "/usr", "/usr/local")


def components(config: Config, name: str) -> list[Component]:
    site = config.slurm
    common = [f"--{key}={value}" for key, value in (("account", site.account), ("partition", site.partition)) if value]
    common += ["--exclusive", "--mem=0", *site.options]
    segment = [f"--segment={site.segment}"] if site.segment else []
    serving = [(f"{name}-{instance.name}", instance.service) for instance in services.instances(config)]
    first = Component(name, site.nodes, site.gpus_per_node, common + segment)
    return [first, *(Component(label, service.nodes, service.gpus_per_node, common) for label, service in serving)]


def total_gpus(config: Config) -> int:
    return sum(part.nodes * part.gpus_per_node for part in components(config, ""))


def time_limit(config: Config, hours_left: float) -> int:
    """In minutes. SLURM itself then holds the job to the cap, whatever becomes of the harness."""
    return int(min(slurm.minutes(config.slurm.time), 60 * hours_left / max(total_gpus(config), 1)))


def shape(config: Config) -> str:
    site, nodes = config.slurm, sum(part.nodes for part in components(config, ""))
    parts = [f"{site.training_nodes} training and {site.rollout_nodes} rollout nodes"]
    parts += [f"{service.count} x {service.name} on {count(service.nodes, 'node')}" for service in config.services]
    return f"{count(nodes, 'node')}, {count(total_gpus(config), 'GPU')}: {'; '.join(parts)}"


def script(job: Job, reservation: object) -> str:
    return f"#!/bin/sh\nexec {shlex.join(job.worker('allocation', reservation))}\n"


def steps(job: Job, reservation: object, head: str, address: str, running: Sequence[Instance]) -> dict[str, list[str]]:
    """What runs inside the job, in order. Containers see the campaign's folders and both interpreters under their usual paths."""
    site, group = job.config.slurm, 0 if running else None
    masters = [f"SLURM_MASTER_NODE_HET_GROUP_{number}" for number in range(len(running) + 1)]
    names = [*job.secrets, *job.env, *masters, *services.environment(running)]
    names += [*RAY_TOKEN, RAY_AUTH_MODE, *closed_ray.VARIABLES, closed_ray.NODES]
    model = Path(job.model)
    # A Hub snapshot's files are links into the folder two above it.
    weights = str(model.parents[1]) if model.parent.name == "snapshots" else job.model
    folders = [job.folder, job.cwd, job.prompts, weights]
    prefixes = [
        Path(path).parents[1] for python in (job.python, job.harness) for path in (python, os.path.realpath(python))
    ]
    folders += [str(path) for path in (*prefixes, PROBES.parent) if str(path) not in _SYSTEM_PREFIXES]
    mounts = [*(f"{folder}:{folder}" for folder in dict.fromkeys(folders) if folder), *site.mounts]
    ray = [job.python, closed_ray.__file__, "start", "--block", "--disable-usage-stats"]
    ray += [f"--num-gpus={site.gpus_per_node if job.config.device == 'cuda' else 0}"]
    ray += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]

    # The conductor needs the head's sockets. Pyxis reuses whatever has the name, even if it is of an older image.
    container = os.environ.get("SLURM_JOB_NAME", "qualify-<id>")
    shared = [f"--container-name={container}"] if site.container else []

    def on_ray_nodes(nodes: int, *more: str) -> list[str]:
        return slurm.srun(group, nodes, site.container, mounts, names, *more, *shared)

    found = {
        instance.name: slurm.srun(
            instance.group, instance.service.nodes, instance.service.container, instance.service.mounts, names
        )
        + instance.argv(job.python)
        for instance in running
    }
    leading = ["--head", f"--port={site.ray_port}", "--include-dashboard=false"]
    found["ray-head"] = [*on_ray_nodes(1, f"--nodelist={head}"), *ray, *leading]
    if site.nodes > 1:
        joining = f"--address={address}:{site.ray_port}"
        found["ray-workers"] = [*on_ray_nodes(site.nodes - 1, f"--exclude={head}"), *ray, joining]
    found[DRIVER] = on_ray_nodes(1, f"--nodelist={head}") + job.worker(
        "conduct", reservation, f"{address}:{site.ray_port}"
    )
    return found


def describe(job: Job) -> list[str]:
    config = job.config
    limit = time_limit(config, config.max_gpu_hours or float("inf"))
    argv = slurm.sbatch(
        components(config, "qualify-<id>"),
        limit,
        job.path / "slurm-1.log",
        job.path / "job-1.sh",
        config.slurm.gres is not False,
    )
    inside = steps(job, 1, "<head>", "<head address>", services.instances(config, lambda group: f"<master {group}>"))
    lines = [f"{shape(config)}; at most {total_gpus(config) * limit / 60:,.0f} GPU-hours", shlex.join(argv)]
    return [*lines, *(f"in the job, {name}: {shlex.join(step)}" for name, step in inside.items())]


def require_slurm(config: Config, env: Mapping[str, str]) -> bool:
    """Whether GPUs are asked for as GRES. If they are not, the nodes say what they have once the job has started."""
    partition = [f"--partition={config.slurm.partition}"] if config.slurm.partition else []
    try:
        offered = slurm.call(["sinfo", "--all", "--noheader", "--format=%G", *partition], env)
        gres = slurm.counts_gpus(env) if config.slurm.gres is None else config.slurm.gres
    except SlurmError as error:
        raise Blocked(rules.NO_LAUNCHER, "slurm", f"SLURM cannot be reached, so no CUDA device can: {error}") from None
    if gres and total_gpus(config) and "gpu" not in offered:
        hint = "If its nodes have GPUs that SLURM does not count, set `gres = false`."
        raise Blocked(rules.NO_GPU, "slurm", "CUDA is not available: SLURM has no GPUs in this partition", hint)
    return gres


def submit(job: Job, shell: Shell, say: Callable[[str], None], gres: bool) -> None:
    """One job, and another for each that is lost before the campaign has its results."""
    config, env, records = job.config, shell.subject.env, job.records
    for earlier in (reservation for reservation in state.reservations(records.folder) if reservation.slurm_name):
        try:
            slurm.Job(earlier.slurm_name, env).cancel()  # Left by a harness that was killed.
        except SlurmError as error:
            message = "an earlier job of this campaign may still be running"
            raise Blocked(rules.RUNNING, earlier.slurm_name, message, detail=str(error)) from None
    for _ in range(config.retries + 1):
        if state.is_finished(job):
            return
        if (limit := time_limit(config, conductor.remaining_hours(job))) < 1:
            raise conductor.over_budget(job)
        number, ours = state.new_reservation(job), slurm.Job(f"qualify-{secrets.token_hex(6)}", env)
        out = records / state.RESERVATIONS / str(number)
        log, path = job.path / f"slurm-{number}.log", job.path / f"job-{number}.sh"
        atomic.write(path, script(job, number).encode())
        out.write(
            "sbatch.txt",
            shlex.join(argv := slurm.sbatch(components(config, ours.name), limit, log, path, gres)).encode(),
        )
        out.record(state.RESERVATION_FILE, Reservation(slurm_name=ours.name))
        try:
            with ours.submitted(argv) as identity:
                out.write("job-id.txt", identity.encode())
                ended = ours.wait(shell.launcher.check, config.slurm.queue_timeout, 60 * limit + OVERTIME_SECONDS, say)
        except slurm.StillRunning as error:
            say(str(error))
            raise Blocked(rules.RUNNING, ours.name, str(error), f"Run: scancel --name={ours.name}") from None
        except SlurmError as error:
            raise Blocked(
                rules.REFUSED, "sbatch", "SLURM refused the job", "`--dry-run` prints its command.", str(error)
            ) from None
        finally:
            if log.exists():
                out.keep_log("slurm.log", log)
        if not ended:
            raise Blocked(rules.QUEUE, f"job {identity}", "the job did not start, or end, in time, and was cancelled")
        if out.folder.has(state.OBSTACLE_FILE) or out.folder.has(state.DONE_FILE):
            return
    if not state.is_finished(job):
        said = exits.last_lines(out.folder, 4, "slurm.log") if out.folder.has("slurm.log") else ""
        hint = "Run it again with the same inputs, and it continues from the finished phases."
        raise Blocked(rules.LOST, f"job {identity}", "the job ended before the campaign did", hint, said)


def ray_token(job: Job) -> dict[str, str]:
    """Ray's nodes know each other by a token. Unless the user has given one, the job gets its own, outside the evidence."""
    # Before 2.61, Ray ignores a token unless the mode is set too.
    mode = {RAY_AUTH_MODE: os.environ.get(RAY_AUTH_MODE) or "token"}
    if any(name in os.environ for name in RAY_TOKEN):
        return mode
    (path := job.path / "ray-token").touch(0o600)
    path.write_text(secrets.token_hex(32))
    return mode | {"RAY_AUTH_TOKEN_PATH": str(path)}


def _numeric(address: str) -> str:
    """SLURM may know a node by a name."""
    try:
        return socket.gethostbyname(address)
    except OSError:
        return address


def allocation(job: Job, shell: Shell, reservation: int) -> None:
    """The batch script. It ends as soon as any part of the job does, which frees the rest."""
    config, out, env = job.config, job.records / state.RESERVATIONS / str(reservation), os.environ
    lists = [
        env.get(f"SLURM_JOB_NODELIST_HET_GROUP_{n}") or env["SLURM_JOB_NODELIST"]
        for n in range(len(components(config, "")))
    ]
    groups = [slurm.addresses(node_list, env) for node_list in lists]
    firsts = [next(iter(group.items())) for group in groups]
    running, (head, address) = services.instances(config, lambda group: firsts[group][1]), firsts[0]
    shared = {f"SLURM_MASTER_NODE_HET_GROUP_{number}": master for number, (_, master) in enumerate(firsts)}
    shared |= services.environment(running) | ray_token(job) | closed_ray.VARIABLES
    shared[closed_ray.NODES] = ",".join(dict.fromkeys(_numeric(node) for group in groups for node in group.values()))
    limit = 60 * slurm.minutes(config.slurm.time) + OVERTIME_SECONDS

    def listens() -> bool:
        with contextlib.suppress(OSError), socket.create_connection((address, config.slurm.ray_port), 5):
            return True
        return False

    with conductor.metered(out, lambda: total_gpus(config)), services.background(shell, out) as parts:
        for name, argv in steps(job, reservation, head, address, running).items():
            if name == DRIVER:
                parts.wait_for_health(running)
            parts.start(name, argv, limit, shared)
            if name == "ray-head":
                parts.wait(rules.NODE, name, listens, RAY_SECONDS)
        parts.wait_for_an_end()
