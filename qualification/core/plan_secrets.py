"""Finds the secrets that a run could leak: in its environment, and written into its plan."""

import os
import re
from collections.abc import Mapping

from qualification.core import secrets
from qualification.core.plan import Plan
from qualification.core.secrets import REDACTED, Redactor

_TOML_STRING = r'''(?:"""(?:\\.|[^\\])*?"""|\'\'\'.*?\'\'\'|"(?:\\.|[^"\\])*"|'[^']*')'''


def _environments(plan: Plan) -> list[Mapping[str, str]]:
    entries = (entry for entries in plan.stages.values() for entry in entries)
    return [plan.subject.env, *(env for entry in entries for env in entry.environments)]


def redactor_for(plan: Plan) -> Redactor:
    values: set[str] = set()
    for env in (os.environ, *_environments(plan)):
        values |= secrets.in_environment(env) | {env[name] for name in plan.subject.secrets if name in env}
    for entry in (entry for entries in plan.stages.values() for entry in entries):
        for value in (getattr(entry, field) for field in entry.__struct_fields__):
            for service in value if isinstance(value, tuple) else ():
                values |= secrets.in_command(getattr(service, "command", ()))
            if isinstance(value, tuple) and all(isinstance(word, str) for word in value):
                values |= secrets.in_command(value)
    return Redactor(values)


def without_secrets(plan: Plan) -> str:
    """The plan's text. A secret in `env` goes by its name too, however short it is and however it is quoted."""
    text = plan.text
    for name, value in (item for env in _environments(plan) for item in env.items()):
        if name in plan.subject.secrets or secrets.is_secret(name, value):
            assignment = rf"""((?<![\w-]){re.escape(name)}["']?\s*=\s*){_TOML_STRING}"""
            text = re.sub(assignment, rf'\1"{REDACTED}"', text, flags=re.DOTALL)
    return redactor_for(plan).text(text)
