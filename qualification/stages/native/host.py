"""Sets up the process that libraries are opened in: the subject's interpreter here, or nothing on another target."""

import contextlib
import os
import re

from qualification.core.session import Session
from qualification.io.messages import InputError
from qualification.stages.native.config import Config
from qualification.stages.native.linker import system as systems
from qualification.stages.native.linker.elf import Elf
from qualification.stages.native.linker.loader import Disk, Process
from qualification.stages.native.linker.system import System, version_key
from qualification.stages.native.records import Target


def target_of(config: Config, session: Session) -> tuple[System, Target]:
    here = session.interpreter.markers["platform_machine"]
    machine, root = config.machine or here, os.path.realpath(session.base / config.sysroot) if config.sysroot else ""
    if root and not os.path.isdir(root):
        raise InputError(f"`sysroot`: {root} is not a folder")
    is_host = machine == here and not root
    diagnostics, glibc = "", ""
    if is_host:
        if not session.interpreter.libc.startswith("glibc"):
            raise InputError("only glibc's loader can be predicted, and the subject does not run on it")
        loader = Elf(os.path.realpath(session.interpreter.executable)).interpreter
        diagnostics = (loader and session.output([loader, "--list-diagnostics"], env={"LD_PRELOAD": ""})) or ""
        glibc = session.interpreter.libc.split()[-1]
    elif root:
        glibc = _glibc_in(systems.describe(machine, "", root=root))
    found = systems.describe(machine, glibc, diagnostics, root, config.cpu_level)
    facts = (found.cpu_level, found.default_folders, found.lib, found.platform)
    return found, Target(machine, config.glibc or glibc, *facts, root, is_host)


def _glibc_in(system: System) -> str:
    for folder in system.default_folders:
        with contextlib.suppress(InputError):
            versions = Elf(system.follow(f"{system.root}{folder}/libc.so.6")).versions
            return max(
                (v.removeprefix("GLIBC_") for v in versions if re.match(r"GLIBC_\d", v)), key=version_key, default=""
            )
    return ""


def new_process(config: Config, session: Session, disk: Disk, target: Target) -> Process:
    inherited = session.subject.env.get("LD_LIBRARY_PATH", "") if target.is_host else ""
    from_plan = [os.path.abspath(session.base / folder) for folder in config.library_path]
    folders = [*from_plan, *(re.split("[:;]", inherited) if inherited else ())]
    return Process(disk, str(session.subject.cwd), folders, bare_target=not target.is_host and not target.sysroot)


def hooks(config: Config, session: Session) -> list[str]:
    """The plan's hooks, each tried alone. A name with a slash is a path."""
    return [
        os.path.abspath(session.base / hook) if "/" in hook or (session.base / hook).is_file() else hook
        for hook in config.ld_preload
    ]


def inherited_hooks(session: Session, target: Target) -> list[str]:
    return session.subject.env.get("LD_PRELOAD", "").replace(":", " ").split() if target.is_host else []
