"""`{name}` and `{name:spec}` in commands and paths. All other braces are the user's text and stay as they are."""

import difflib
import re
from collections.abc import Iterable, Mapping

_PLACEHOLDER = re.compile(
    r"\{\{(?P<escaped>\w+)\}\}|(?<!\$)\{(?!secret:)(?P<name>[A-Za-z_]\w*)(?::(?P<spec>[^{}\s]{0,8}))?\}"
)
SECRET = re.compile(r"(?<!\$)\{secret:([A-Za-z_]\w*)\}")
"""Stands for a variable's value. It is filled in only as a command starts, so no plan or job file holds the value."""


def fill(template: str, values: Mapping[str, object]) -> str:
    def replace(match: re.Match[str]) -> str:
        if match["escaped"] in values:
            return match[0][1:-1]
        return format(values[match["name"]], match["spec"] or "") if match["name"] in values else match[0]

    return _PLACEHOLDER.sub(replace, template)


def fill_all(templates: Iterable[str], values: Mapping[str, object]) -> list[str]:
    return [fill(template, values) for template in templates]


def fill_secrets(argv: Iterable[str], environment: Mapping[str, str]) -> list[str]:
    return [SECRET.sub(lambda match: environment.get(match[1], match[0]), word) for word in argv]


def used(templates: Iterable[str]) -> set[str]:
    return {match["name"] for template in templates for match in _PLACEHOLDER.finditer(template) if match["name"]}


def check(key: str, templates: Iterable[str], samples: Mapping[str, object]) -> None:
    """Raises ValueError for a misspelt placeholder or a bad format spec."""
    for template in templates:
        if "\0" in template:
            raise ValueError(f"`{key}` holds a NUL character")
        try:
            fill(template, samples)
        except ValueError as error:
            raise ValueError(f"`{key}`: bad format in {template!r}: {error}") from None
        # An argument with spaces is usually a program for `-c`, whose braces are its own.
        if len(template.split()) == 1:
            for name in sorted(used([template]) - set(samples)):
                if near := difflib.get_close_matches(name.lower(), list(samples), 1):
                    raise ValueError(f"`{key}` has no placeholder {{{name}}}; did you mean {{{near[0]}}}?")
