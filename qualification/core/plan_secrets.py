"""Finds the secrets that a run could leak, and keeps those that are written into its plan out of the sealed copy."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from qualification.core import secrets
from qualification.core.plan import Plan
from qualification.core.redactor import REDACTED, Redactor
from qualification.core.secrets import Named

_TOML_STRING = r"""(?:\"\"\"(?:\\.|[^\\])*?\"\"\"|\'\'\'.*?\'\'\'|"(?:\\.|[^"\\])*"|'[^']*')"""


def _environments(plan: Plan) -> list[Mapping[str, str]]:
    entries = (entry for entries in plan.stages.values() for entry in entries)
    return [plan.subject.env, *(env for entry in entries for env in entry.environments)]


def _in_variables(plan: Plan, env: Mapping[str, str]) -> set[Named]:
    return secrets.in_environment(env) | {(name, env[name]) for name in plan.subject.secrets if name in env}


def _in_lists(value: Any) -> Iterator[Named]:
    if isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
        yield from secrets.in_command(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _in_lists(item)


def _written(plan: Plan) -> set[Named]:
    in_commands = set(_in_lists(msgspec.to_builtins(dict(plan.stages))))
    return in_commands.union(*(_in_variables(plan, env) for env in _environments(plan)))


def redactor_for(plan: Plan) -> Redactor:
    return Redactor(named=_written(plan) | _in_variables(plan, os.environ))


def without_secrets(plan: Plan, redact: Redactor | None = None) -> str:
    """The plan's text. A secret in `env` goes by its name too, however it is quoted.

    Without a redactor, only what the plan itself names as a secret is replaced, which any machine does alike.
    """
    text, written = plan.text, _written(plan)
    for name, value in (item for env in _environments(plan) for item in env.items()):
        if name in plan.subject.secrets or secrets.is_secret(name, value):
            assignment = rf"""((?<![\w-]){re.escape(name)}["']?\s*=\s*){_TOML_STRING}"""
            text = re.sub(assignment, rf'\1"{REDACTED}"', text, flags=re.DOTALL)
    redact = redact or Redactor(named=written).sparing({value for name, value in written if name})
    return redact(text.encode(), "plan.toml").decode()


def unnumbered(text: str) -> str:
    return re.sub(rf"{REDACTED}-\d+", REDACTED, text)


def parts(plan: Plan) -> dict[str, Any]:
    """Its tables, by their places."""
    listed = {"subject": [plan.subject], **plan.stages, "waive": plan.waivers}
    return {f"{name}/{number}": part for name, tables in listed.items() for number, part in enumerate(tables)}


def digest(part: Any, salt: str) -> str:
    """Lets whoever has the same table recognise it. It is slow on purpose, against guessing what was replaced in it."""
    default = {field.encode_name: field.default for field in msgspec.structs.fields(part)}
    stated = {key: value for key, value in msgspec.structs.asdict(part).items() if value != default.get(key)}
    stated = {key: value for key, value in stated.items() if value not in ({}, ()) and key != "timeout"}
    data = msgspec.json.encode(stated, order="sorted")
    return hashlib.scrypt(data, salt=salt.encode(), n=1 << 14, r=8, p=5, dklen=16).hex()
