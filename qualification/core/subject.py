"""The user's stack: an interpreter, a working folder and an environment."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.utils import canonicalize_name

from qualification.core.redactor import Redactor
from qualification.core.secrets import is_secret
from qualification.io.messages import PlanError

SUBJECT_FILE = "subject.json"
JIT_CACHES = {
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "TORCH_EXTENSIONS_DIR": "torch-extensions",
    "CUDA_CACHE_PATH": "cuda",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "VLLM_CACHE_ROOT": "vllm",
}


class SubjectConfig(msgspec.Struct, frozen=True):
    name: str = ""
    python: str = ""
    cwd: str = "."
    env: dict[str, str] = {}
    fresh_caches: bool = True
    secrets: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_environment(self.env)


def check_environment(env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"`env`: {name!r} cannot be set in an environment")


class Distribution(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str
    name: str = ""
    version: str = ""
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    direct_url: dict[str, Any] = {}
    installer: str = ""

    @property
    def key(self) -> str:
        return canonicalize_name(self.name)

    @property
    def editable(self) -> bool:
        return bool(self.direct_url.get("dir_info", {}).get("editable"))

    @property
    def project(self) -> str:
        """The folder that it was installed from, if it was. Only for collectors, since it follows links."""
        url = str(self.direct_url.get("url"))
        return os.path.realpath(unquote(urlsplit(url).path)) if "dir_info" in self.direct_url else ""


class Interpreter(msgspec.Struct, frozen=True):
    """What probes/interpreter.py saw. Distributions are in the order of the path."""

    executable: str
    prefix: str
    path: tuple[str, ...]
    markers: dict[str, str]
    libc: str
    distributions: tuple[Distribution, ...]

    def installed(self) -> dict[str, Distribution]:
        """By normalised name, the first on the path."""
        found: dict[str, Distribution] = {}
        for distribution in self.distributions:
            if distribution.name:
                found.setdefault(distribution.key, distribution)
        return found


@dataclass(frozen=True)
class Subject:
    python: str
    cwd: Path
    env: Mapping[str, str]
    own_env: Mapping[str, str]
    """The part of `env` that the plan sets."""
    secrets: tuple[str, ...] = ()
    """The variables that a cluster's nodes get by name, and that no file may hold."""
    fresh_caches: bool = True

    @property
    def caches(self) -> dict[str, Path]:
        return {name: self.cwd / self.env[name] for name in JIT_CACHES if self.env.get(name)}


def find_python(name: str, base: Path) -> str:
    """Links are not resolved, since a virtual environment is known by the link that starts it."""
    path = base / os.path.expanduser(name)
    found = str(path) if "/" in name or path.is_file() else shutil.which(name)
    if not found or not os.path.isfile(found) or not os.access(found, os.X_OK):
        raise PlanError(f"the subject's interpreter {found or name} is not an executable file")
    return os.path.abspath(found)


def with_interpreters_bin(env: dict[str, str], python: str) -> dict[str, str]:
    prefix = Path(python).parent.parent
    if (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists():
        return env | {"PATH": os.pathsep.join([str(Path(python).parent), env.get("PATH", os.defpath)])}
    return env


def make_subject(config: SubjectConfig, python: str, base: Path, caches: Path) -> Subject:
    cwd = Path(os.path.abspath(base / os.path.expanduser(config.cwd)))
    if not cwd.is_dir():
        raise PlanError(f"subject.cwd: {cwd} is not a folder")
    env = with_interpreters_bin(dict(os.environ, PWD=str(cwd)), python)
    if config.fresh_caches:
        env.update({name: str(caches / folder) for name, folder in JIT_CACHES.items()})
    env |= config.env
    hidden = [name for name, value in config.env.items() if is_secret(name, value) or Redactor().text(value) != value]
    names = [
        name
        for name in dict.fromkeys([*config.secrets, *hidden, "HF_TOKEN", "WANDB_API_KEY", "JUDGE_API_KEY"])
        if name in env
    ]
    return Subject(python, cwd, env, config.env, tuple(names), config.fresh_caches)
