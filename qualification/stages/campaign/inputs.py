"""Everything that a campaign's result depends on, as one digest. An interrupted one continues only under the same."""

import hashlib
import itertools
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlparse

import msgspec

from qualification.core import reference
from qualification.core.folder import to_json
from qualification.core.secrets import is_secret
from qualification.core.session import Session
from qualification.io.hashing import sha256_file, sha256_files
from qualification.io.text import MIB
from qualification.stages.campaign.config import Config, Ray, Slurm

MAX_FILES = 200_000
_LOGS = (".log", ".out", ".err", ".pyc", ".swp", "~")
_OUTPUT_FOLDERS = ("__pycache__", "wandb", "outputs", "logs", "lightning_logs")
_CODE = (".py", ".sh", ".yaml", ".yml", ".so")
# What changes from one login or CI job to the next.
_VOLATILE = re.compile(
    r"(?:SSH|XDG|DBUS|TMUX|TERM|SLURM|GITHUB|RUNNER|ACTIONS|CI|PYTEST|VSCODE|KRB5|GPG|LS)(?:_.*|CCNAME)?"
    r"|_|STY|PWD|OLDPWD|SHLVL|DISPLAY|WINDOW(?:ID)?|COLUMNS|LINES|TMPDIR|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM"
)
_NOT_INPUTS = ("pyvenv.cfg", "conda-meta", "subject.json", "SHA256SUMS", ".campaigns")


class Inputs(msgspec.Struct, frozen=True):
    digest: str
    data: dict[str, str]
    """The hashes of the model's files and the prompts."""


def _sources(root: Path) -> Iterator[str]:
    seen: set[str] = set()
    for folder, children, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or (seen and any(name in _NOT_INPUTS for name in (*children, *names))):
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith(".") and name not in _OUTPUT_FOLDERS)
        yield from (os.path.join(folder, name) for name in sorted(names) if not name.endswith(_LOGS))


def _stamp(path: str) -> str:
    """A plan counts by its settings, some of which may change, and not by its text."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    if (status := os.stat(path)).st_size > MIB:
        return f"{path} {status.st_size} {status.st_mtime_ns}"
    is_plan = path.endswith(".toml") and b"[campaign" in Path(path).read_bytes().lower()
    return "" if is_plan else f"{path} {sha256_file(path)}"


def _named_files(config: Config, session: Session) -> Iterable[str]:
    words = [
        *config.train,
        *config.resume,
        *config.args,
        *(word for service in config.services for word in service.command),
    ]
    words += [word for entry in config.training for word in (*entry.command, *entry.resume)]
    paths = [os.path.join(session.subject.cwd, word.rpartition("=")[2]) for word in words if "\0" not in word]
    return (
        [*paths, shutil.which(config.train[0], path=session.subject.env.get("PATH")) or ""] if config.train else paths
    )


def fingerprint(config: Config, session: Session, model: str, prompts: str) -> tuple[Inputs, dict[str, str]]:
    """And the stamps of the code among them, for `changed`."""
    data = [
        *(path for path in (sorted(Path(model).iterdir()) if model else ()) if path.is_file()),
        *([Path(prompts)] if prompts else []),
    ]
    hashes = dict(zip((path.name for path in data), sha256_files(data), strict=True))
    installed = session.interpreter.installed()
    editable = [
        d.direct_url.get("url", "") for d in installed.values() if d.direct_url.get("dir_info", {}).get("editable")
    ]
    roots = [reference.STACK.parent]
    if not config.is_reference or ":" in config.reward:
        roots += [session.subject.cwd, *(Path(unquote(urlparse(url).path)) for url in editable)]
        search = session.subject.env.get("PYTHONPATH", "").split(os.pathsep)
        roots += [session.subject.cwd / entry for entry in search if entry]
    found = itertools.chain(_named_files(config, session), *map(_sources, dict.fromkeys(roots)))
    files = list(itertools.islice(found, MAX_FILES))
    stamps = {path: _stamp(path) for path in files}
    # How long, where and how often it may run does not change what it computes.
    site = config.slurm
    shape = Slurm(site.training_nodes, site.rollout_nodes, site.gpus_per_node, container=site.container)
    free = {"timeout": 1, "retries": 0, "max_gpu_hours": None, "side_by_side": None, "disk_gib": 0, "memory_gib": 0}
    env = {name: value for name, value in os.environ.items() if not _VOLATILE.fullmatch(name)} | dict(
        session.subject.own_env
    )
    parts = [
        msgspec.structs.replace(config, **free, ray=Ray(), slurm=shape),
        {
            name: value
            for name, value in sorted(env.items())
            if not (name in session.subject.secrets or is_secret(name, value))
        },
        [session.subject.python, str(session.subject.cwd), session.interpreter.markers["python_full_version"]],
        {name: (package.version, package.direct_url) for name, package in sorted(installed.items())},
        hashes,
        list(filter(None, stamps.values())) if len(files) < MAX_FILES else secrets.token_hex(),
    ]
    code = {path: stamp for path, stamp in stamps.items() if stamp and path.endswith(_CODE)}
    return Inputs(hashlib.sha256(to_json(parts)).hexdigest(), hashes), code


def changed(code: dict[str, str]) -> list[str]:
    return [path for path, stamp in code.items() if _stamp(path) != stamp]
