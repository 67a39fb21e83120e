"""Builds the entry's cases, and has the subject's function answer them (probes/objective.py)."""

import functools
from typing import Any

import msgspec

from qualification.core import reference
from qualification.core.folder import Recorder
from qualification.core.session import Session
from qualification.core.subject import Subject
from qualification.oracle.parameters import Setting
from qualification.stages.objectives import precision
from qualification.stages.objectives.cases import INTEGERS, Case, CaseFinder
from qualification.stages.objectives.config import Config
from qualification.stages.objectives.definitions import DEFINITIONS

CASES_FILE, REPLIES_FILE = "cases.json", "replies.json"


class Reply(msgspec.Struct, frozen=True):
    """Nested lists, with None for whatever is not finite."""

    value: Any = None
    gradient: Any = None
    error: str = ""


@functools.cache
def cases_for(
    name: str, settings: tuple[tuple[str, Setting], ...], micro_batches: bool, dtype: str = "float32"
) -> list[Case]:
    cases = list(DEFINITIONS[name].family.cases(finder := CaseFinder(DEFINITIONS[name], dict(settings), micro_batches)))
    if dtype != "float32":
        cases = list(precision.narrowed(cases, finder, dtype))
    if micro_batches:
        cases = [msgspec.structs.replace(case, batch={"micro_batches": 1} | case.batch) for case in cases]
    return cases


def describe(config: Config, subject: Subject) -> list[str]:
    return [
        f"{subject.python}: call {config.function or 'the reference stack'}, and hold it against {config.defined_as}"
    ]


def collect(config: Config, session: Session, out: Recorder) -> None:
    cases = cases_for(config.defined_as, tuple(config.settings.items()), config.micro_batches, config.dtype)
    out.record(CASES_FILE, cases, indent=None)
    request: dict[str, Any] = {"batches": [case.batch for case in cases], "integers": INTEGERS}
    family = DEFINITIONS[config.defined_as].family
    request |= {"variable": family.variable, "dtypes": dict.fromkeys(precision.narrowed_keys(family), config.dtype)}
    if config.function:
        calling = {"function": config.function}
    else:
        calling = reference.calling(
            session.shared, f"batch_functions:{config.natural_name.replace('-', '_')}", config.fault
        )
    preload = ("torch",) if config.function else reference.TORCH
    replies = session.probe("objective", request | calling, config.timeout, out, preload=preload)
    if replies is not None:
        out.record(REPLIES_FILE, replies, indent=None)
