"""Prepares the campaign's folder, has its launcher run what is not yet done, and copies the records into the bundle."""

import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from qualification.core.command import PROBES
from qualification.core.folder import Recorder, to_json
from qualification.core.session import Session
from qualification.core.subject import Interpreter, Subject
from qualification.io import atomic, placeholders
from qualification.io.hashing import cores
from qualification.io.messages import some
from qualification.probes import closed_ray
from qualification.resume.contract import contract_for
from qualification.stages.campaign import batch, commands, inputs, preflight, rules, services, state, step, survey
from qualification.stages.campaign.conductor import Conductor
from qualification.stages.campaign.config import Config
from qualification.stages.campaign.services import Background
from qualification.stages.campaign.state import Blocked, Job, Needs
from qualification.training import collect as training

DEFAULT_WORK = ".qualify-campaigns"
KEPT_FILE = "kept.json"
# Services and an embedded Ray end with the campaign; this is only the deadline that everything has.
BACKGROUND_SECONDS = 30 * 24 * 3600


def _job(
    config: Config, subject: Subject, interpreter: Interpreter, folder: Path, model: str, prompts: str, needs: Needs
) -> Job:
    # The launcher shares out the GPUs that the plan makes visible.
    from_plan = {
        name: value for name, value in subject.own_env.items() if name not in (*subject.secrets, "CUDA_VISIBLE_DEVICES")
    }
    env = (commands.DETERMINISTIC if config.device == "cuda" else {"CUDA_VISIBLE_DEVICES": ""}) | from_plan
    places = (str(folder), config, sys.executable, subject.python, str(subject.cwd))
    return Job(
        state.FORMAT, *places, env, list(subject.secrets), model, prompts, needs, interpreter, subject.fresh_caches
    )


def _commands(config: Config, python: str, shared: Path, objective: str, out: Path) -> dict[str, list[str]]:
    """By step, with the model and the prompts as the plan names them."""
    check = commands.check_to_run(config, objective, config.model, config.prompts, config.distinct_gpus)
    runs = step.runs_by_step(contract_for(check, shared), config.split)
    return {name: placeholders.fill_all(run.argv, {"python": python, "out": out}) for name, run in runs.items()}


def first_commands(config: Config, python: str, work: Path) -> dict[str, list[str]]:
    if config.training:
        values = {"python": python, "out": str(work / "out")}
        return {
            name: placeholders.fill_all(config.training_of(name).commands(work)[0], values) for name in config.names
        }
    return {name: _commands(config, python, work, name, work / "out")["continuous"] for name in config.names}


def describe(config: Config, subject: Subject) -> list[str]:
    folder = Path("<work>")
    job = _job(config, subject, Interpreter("", "", (), {}, "", ()), folder, config.model, config.prompts, Needs())
    lines = ["a CPU rehearsal, which says nothing about GPUs"] if config.device == "cpu" else []
    if config.revision:
        lines.append(f"fetch {config.model} at {config.revision}")
    if job.env:
        lines.append(f"set {shlex.join(f'{name}={value}' for name, value in job.env.items())}")
    if config.launcher == "slurm":
        lines += batch.describe(job)
    else:
        if config.launcher == "ray":
            lines.append(f"on Ray, {config.ray.address or 'embedded'}")
        lines += [
            f"service {instance.name}: {shlex.join(instance.argv(subject.python))}"
            for instance in services.instances(config)
        ]
    if config.training:
        return lines + [
            f"{n}, {line}" for n in config.names for line in training.describe(config.training_of(n), subject)
        ]
    for objective in config.names:
        argv = _commands(config, subject.python, folder, objective, folder / "<arm>")
        for steps in (("continuous", "control"), ("split",), ("resumed", "dye")):
            lines.append(f"{objective}, {', '.join(steps)}: {shlex.join(argv[steps[0]])}")
    return lines


def collect(config: Config, session: Session, out: Recorder) -> None:
    try:
        _campaign(config, session, out)
    except Blocked as blocked:
        out.record(state.OBSTACLE_FILE, blocked.obstacle)


def _campaign(config: Config, session: Session, out: Recorder) -> None:
    root = (session.base / Path(config.work or DEFAULT_WORK).expanduser()).absolute()
    on_this_host = config.launcher != "slurm" and not config.ray.address
    here = survey.look(session, root, [], config.device == "cuda" and on_this_host)
    if on_this_host:
        preflight.require_gpus(config, [here])
    gres = config.launcher == "slurm" and batch.require_slurm(config, session.subject.env)
    preflight.packages(config, session.interpreter)
    model = preflight.model_folder(config, session, out / "fetch")
    prompts = str((session.base / Path(config.prompts).expanduser()).absolute()) if config.prompts else ""
    needs = preflight.needs(config, model)
    given, code = inputs.fingerprint(config, session, model, prompts)
    out.record(state.INPUTS_FILE, given)
    folder = root / given.digest[:16]
    needs = msgspec.structs.replace(needs, on_disk=sum(path.lstat().st_size for path in folder.rglob("*")))
    job = _job(config, session.subject, session.interpreter, folder, model, prompts, needs)
    preflight.require_disk(job.needs, here)
    with _opened(job):
        try:
            if config.launcher == "slurm":
                batch.submit(job, session, session.say, gres)
            elif not state.is_finished(job):
                _conduct_here(job, session)
        finally:
            _gather(job, out)
        if (edited := inputs.changed(code)) or state.is_finished(job):
            _retire(job, out)
        if edited:
            message = "code changed while the campaign ran, so its phases may not have run the same trainer"
            raise Blocked(
                rules.INPUTS_CHANGED, edited[0], message, "Run it from a checkout that nobody edits.", some(edited)
            )


@contextlib.contextmanager
def _opened(job: Job) -> Iterator[None]:
    with state.held(job.path / "campaign.lock", 0) as free:
        if not free:
            raise Blocked(rules.RUNNING, job.folder, "another run of this same campaign is going on")
        job.path.chmod(0o700)  # Its logs are not redacted yet.
        (job.path / ".gitignore").write_text("*\n")
        (job.path / ".campaigns").touch()
        atomic.write(job.path / state.JOB_FILE, to_json(job))
        step.stage_shared_files(job)
        yield


def _conduct_here(job: Job, session: Session) -> None:
    config, reservation = job.config, state.new_reservation(job)
    running, out = services.instances(config), job.records / state.RESERVATIONS / str(reservation)
    # The conductor's commands mostly wait, so --jobs does not count them.
    session.launcher.allow(len(config.names))
    with (
        tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as scratch,
        services.background(session, out) as parts,
    ):
        for instance in running:
            if instance.is_healthy():
                raise Blocked(rules.SERVICE, instance.name, f"something else already answers on port {instance.port}")
            parts.start(instance.name, instance.argv(job.python), BACKGROUND_SECONDS)
        address, env = config.ray.address, services.environment(running)
        if config.launcher == "ray" and not address:
            env |= closed_ray.VARIABLES | batch.ray_token(job)
            address = _embedded_ray(job, parts, Path(scratch), env)
        parts.wait_for_health(running)
        if address:
            env["RAY_ADDRESS"] = address
        Conductor(job, session, reservation, address, env, session.say).conduct(config.ray.nodes, metering=True)


def _embedded_ray(job: Job, parts: Background, scratch: Path, env: dict[str, str]) -> str:
    request = {"address_file": str(scratch / "address"), "folder": str(scratch), "cpus": max(cores(), 2)}
    (scratch / "request.json").write_text(json.dumps(request))
    argv = [job.python, "-B", closed_ray.__file__, str(PROBES / "call.py"), "on_ray"]
    argv += [str(scratch / "request.json"), os.devnull]
    parts.start("ray", argv, BACKGROUND_SECONDS, env | {closed_ray.NODES: ""})
    parts.wait(rules.NODE, "ray", (scratch / "address").exists, batch.RAY_SECONDS)
    return (scratch / "address").read_text()


def _gather(job: Job, out: Recorder) -> None:
    for path in sorted(job.records.path.rglob("*")):
        if path.is_file() and not path.is_symlink() and not path.name.startswith(".partial"):
            out.write(str(path.relative_to(job.records.path)), path.read_bytes())


def _retire(job: Job, out: Recorder) -> None:
    """The next run starts anew. The checkpoints of an objective that did not pass stay, to be looked into."""
    for unredacted in (job.records.path, *job.path.glob("scratch-*")):
        shutil.rmtree(unredacted, ignore_errors=True)
    for log in job.path.glob("slurm-*.log"):
        log.unlink()
    if any(path.is_dir() for path in job.path.glob("checkpoints/*")):
        out.record(KEPT_FILE, str(job.path.rename(job.path.with_name(f"{job.path.name}-ended-{time.time_ns()}"))))
    else:
        shutil.rmtree(job.path, ignore_errors=True)
        if job.path.parent.name == DEFAULT_WORK:
            with contextlib.suppress(OSError):
                job.path.parent.rmdir()
