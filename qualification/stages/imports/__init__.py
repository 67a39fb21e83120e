"""A module imports in a fresh process, also without its optional modules, and leaves the process as it found it."""

import os
from collections.abc import Iterator

from qualification.core import runtimes
from qualification.core.facts import NOT_SHOWN, Fact
from qualification.core.findings import FAIL, WARN, Finding, Outcome
from qualification.core.folder import Folder, Recorder
from qualification.core.importing import IMPORTED_FILE, Imported, import_modules, import_problem
from qualification.core.session import Session
from qualification.core.stage import Entry, Module, Stage
from qualification.core.subject import Subject
from qualification.io.messages import count
from qualification.stages.imports import rules

_TORCH_DEFAULTS = {"default_dtype": "torch.float32", "float32_matmul_precision": "highest"}


class Config(Entry, frozen=True, kw_only=True):
    module: Module
    without: tuple[Module, ...] = ()

    def __post_init__(self) -> None:
        if any(f"{self.module}.".startswith(f"{absent}.") for absent in self.without):
            raise ValueError("`without` names the module itself")

    @property
    def natural_name(self) -> str:
        return self.module

    @property
    def imported_modules(self) -> tuple[str, ...]:
        return (self.module,)

    @property
    def trials(self) -> dict[str, tuple[str, ...]]:
        return {"plain": (), **({"without": self.without} if self.without else {})}


def _action(config: Config, absent: tuple[str, ...]) -> str:
    return f"importing {config.module}" + (f" without {', '.join(absent)}" if absent else "")


def describe(config: Config, subject: Subject) -> list[str]:
    return [f"{subject.python}: {_action(config, absent)}" for absent in config.trials.values()]


def collect(config: Config, session: Session, out: Recorder) -> None:
    for trial, absent in config.trials.items():
        import_modules(session, [config.module], config.timeout, out / trial, without=absent)


def judge(config: Config, folder: Folder) -> Outcome:
    findings: dict[tuple[str, str], Finding] = {}
    for trial, absent in config.trials.items():
        if problem := import_problem(
            folder / trial, rules.NEEDS_OPTIONAL if absent else rules.FAILED, _action(config, absent)
        ):
            return Outcome([*findings.values(), problem])
        for finding in _effects(config.module, (folder / trial).read(IMPORTED_FILE, Imported)):
            findings.setdefault((finding.rule, finding.message), finding)
    seen = (folder / "plain").read(IMPORTED_FILE, Imported)
    also = f", also without {', '.join(config.without)}" if config.without else ""
    limits = []
    if not any(os.path.basename(path).startswith("libcuda.so") for path in seen.mapped):
        limits = ["No GPU driver was loaded, so an import that starts CUDA only when it finds a GPU was not seen."]
    coverage = f"{config.module} imports{also}; {count(len(seen.mapped), 'library', 'libraries')} mapped"
    return Outcome(
        list(findings.values()), coverage, Fact("places", list[str])(seen.places[config.module]) | NOT_SHOWN(limits)
    )


def _effects(module: str, seen: Imported) -> Iterator[Finding]:
    if seen.cuda:
        what = (
            "initialises CUDA" if seen.cuda == "context" else "starts the CUDA driver, after which a fork cannot use it"
        )
        caller = f"from {seen.cuda_callers[0]}" if seen.cuda_callers else ""
        yield rules.CUDA_INITIALISED(
            module, f"the import {what}", FAIL if seen.cuda == "context" else WARN, actual=caller
        )
    for name, (before, after) in seen.arithmetic.items():
        hint = "A library linked with -ffast-math does this to the whole process. Rebuild it without."
        message = f"the import changes floating-point {name}"
        yield rules.FLOATING_POINT(module, message, expected=before, actual=after, hint=hint)
    for name, value in seen.torch.items():
        if value != _TORCH_DEFAULTS[name]:
            message = f"after the import, torch's floating-point {name} is not the default"
            yield rules.FLOATING_POINT(module, message, WARN, expected=_TORCH_DEFAULTS[name], actual=value)
    if module in seen.empty:
        message = f"{module} is only a folder with no module in it, so importing it shows nothing"
        yield rules.EMPTY(module, message, actual=seen.places[module][0])
    for path in filter(runtimes.is_stub, seen.mapped):
        yield rules.STUB_LOADED(path, "the import loads a stub of a CUDA library")
    for rivalry in runtimes.rivalries({path: runtimes.by_name(path) for path in seen.mapped}):
        yield rules.RIVAL_RUNTIMES(rivalry.paths[0], rivalry.message, actual=", ".join(rivalry.paths))


STAGE = Stage(Config, collect, judge, describe, rules, concurrent=True)
