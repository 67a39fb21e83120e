"""Records the lock, the state of installed files, where modules come from, and the toolchain."""

import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import msgspec

from qualification.core.folder import Recorder
from qualification.core.git import revision
from qualification.core.session import Session
from qualification.core.subject import SUBJECT_FILE, Interpreter, Subject
from qualification.stages.deps import conda, files, lock
from qualification.stages.deps.config import Config

LOCK_FILE, FILES_FILE, ORIGINS_FILE, TOOLCHAIN_FILE = "lock.json", "files.json", "origins.json", "toolchain.json"
CONDA_FILE, CHECKOUTS_FILE, OTHERS_FILE = "conda.json", "checkouts.json", "interpreters.json"
EXPORT_FOLDER, PROBE_FOLDER, OTHER_FOLDER = "uv-export", "origins", "interpreter"
_DRIVER = Path("/proc/driver/nvidia/version")


class Origin(msgspec.Struct, frozen=True):
    module: str
    owner: str
    home: str
    on_path: list[str]
    from_cwd: list[str]
    """What is found when the working folder is first on the path, as under `python -m`."""


def describe(config: Config, subject: Subject) -> list[str]:
    return [f"hold the packages of {subject.python} against {config.lock or 'their own requirements'}"]


def collect(config: Config, session: Session, out: Recorder) -> None:
    if config.lock:
        sources: dict[Path, str] = {}
        parsed = lock.read(config, session.base, sources)
        for number, (path, text) in enumerate(sources.items(), 1):
            (out / "sources").write(f"{number}-{re.sub(r'[^A-Za-z0-9.-]', '_', path.name)}", text.encode())
        if needed := lock.export(config, parsed, session, out / EXPORT_FOLDER) if parsed.kind == "uv" else parsed:
            out.record(LOCK_FILE, lock.with_folders_named(needed, session, (session.base / config.lock).parent))
    _installation(config, session, out)
    out.record(TOOLCHAIN_FILE, _toolchain(session))
    for number, python in enumerate(others := config.others(session.base), 1):
        subject = dataclasses.replace(session.subject, python=python)
        other_session, place = dataclasses.replace(session, subject=subject), out / f"{OTHER_FOLDER}-{number}"
        if answer := other_session.probe("interpreter", {}, config.timeout, place):
            place.record(SUBJECT_FILE, interpreter := msgspec.convert(answer, Interpreter))
            _installation(config, dataclasses.replace(other_session, interpreter=interpreter), place)
    if others:
        out.record(OTHERS_FILE, others)


def _installation(config: Config, session: Session, out: Recorder) -> None:
    installed = session.interpreter.installed()
    listed = files.records(installed.values())
    packages, by_conda = conda.read(session.interpreter)
    if packages:
        out.record(CONDA_FILE, packages)
    if config.files:
        out.record(FILES_FILE, files.check(listed | by_conda))
    editable = {name: Path(package.project) for name, package in installed.items() if package.editable and config.lock}
    if editable := {name: folder for name, folder in editable.items() if folder.is_dir()}:
        out.record(
            CHECKOUTS_FILE, {name: revision(session, checkout, untracked=False) for name, checkout in editable.items()}
        )
    readable = {name: found for name, found in listed.items() if isinstance(found, list)}
    homes = [
        (module, name, home)
        for name, distribution in installed.items()
        for module, home in files.homes(distribution, readable.get(name, [])).items()
    ]
    answer = session.probe(
        "origins", {"modules": [module for module, _, _ in homes]}, config.timeout, out / PROBE_FOLDER
    )
    if answer:
        out.record(
            ORIGINS_FILE, [Origin(m, name, home, answer["path"][m], answer["cwd"][m]) for m, name, home in homes]
        )


def _toolchain(session: Session) -> dict[str, str]:
    env, found = session.subject.env, {}
    for label, default in (("CC", "cc"), ("CXX", "c++"), ("NVCC", "nvcc")):
        words = (env.get(label) or default).split()
        if words and shutil.which(words[0], path=env.get("PATH")):
            lines = (session.output([*words, "--version"]) or "").splitlines()
            version = next((line for line in lines if re.search(r"\d\.\d", line)), "no version")
            found[label] = f"{shlex.join(words)}: {version}"
    torch = session.interpreter.installed().get("torch")
    if torch and (source := Path(torch.path).parent / "torch" / "version.py").is_file():
        for name, label in (("__version__", "torch build"), ("cuda", "torch CUDA"), ("hip", "torch HIP")):
            if match := re.search(
                rf"^{name}\b[^=\n]*=\s*['\"]([^'\"]+)", source.read_text(errors="replace"), re.MULTILINE
            ):
                found[label] = match[1]
    if _DRIVER.is_file() and (match := re.search(r"\s(\d{3,}\.[\d.]+)\s", _DRIVER.read_text(errors="replace"))):
        found["driver"] = match[1]
    return found
