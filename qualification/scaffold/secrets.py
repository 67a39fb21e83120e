"""Keeps secrets out of a plan that people commit. Each becomes a `{secret:NAME}`, which a run fills from a variable."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence

from qualification.core import secrets
from qualification.core.redactor import REDACTED, Redactor, is_ordinary

_STAND_IN = re.compile(rf"(?<![A-Za-z]){REDACTED}(?:-\d+)?")
_NAME_BEFORE = re.compile(r"""([A-Za-z][\w.-]*)[\\"'\s,=:]+(?:(?i:bearer|basic|token) )?$""")


def _variable_for(before: str) -> str:
    """Named after the option that precedes the secret."""
    if before.endswith("://"):
        return "URL_CREDENTIALS"
    option = _NAME_BEFORE.search(before[-200:])
    return re.sub(r"\W", "_", option[1], flags=re.ASCII).upper() if option else "SECRET"


def _with_placeholders(redacted: str, values: Mapping[str, str], environment: Mapping[str, str]) -> str:
    """A redacted text, with a placeholder for each stand-in. `values` has the secret of each stand-in, if known."""
    variables: dict[str, str] = {}

    def choose(stand_in: str, before: str) -> str:
        name, value = _variable_for(before), values.get(stand_in)
        holders = [variable for variable in environment if environment[variable] == value and variable.isidentifier()]
        if holders and name not in holders and not is_ordinary(value or ""):
            return holders[0]
        # A variable that holds something else would send that to the wrong place.
        taken = {*variables.values(), *(set(environment) - set(holders) if value else ())}
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        return next(choice for choice in itertools.chain([name], numbered) if choice not in taken)

    def replace(match: re.Match[str]) -> str:
        if match[0] not in variables:
            variables[match[0]] = choose(match[0], redacted[: match.start()])
        return f"{{secret:{variables[match[0]]}}}"

    return _STAND_IN.sub(replace, redacted)


def hidden_in(commands: Sequence[Sequence[str]], environment: Mapping[str, str]) -> list[list[str]]:
    """The commands, with placeholders. A shell may have put a variable's secret after an option of any name."""
    named = secrets.in_environment(environment).union(*map(secrets.in_command, commands))
    redactor = Redactor(named=named).sparing({value for name, value in named if name and is_ordinary(value)})
    redacted = redactor(json.dumps(commands).encode(), "commands.json").decode()
    values = {stand_in: value for value, stand_in in redactor.replaced.items()}
    return list(json.loads(_with_placeholders(redacted, values, environment)))


def in_sealed_plan(text: str) -> str:
    """A bundle's copy of a plan, with commands that can run again. Only commands take placeholders."""
    return re.sub(r"(?m)^(?:command|resume) = .*", lambda line: _with_placeholders(line[0], {}, {}), text)
