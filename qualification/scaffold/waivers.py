"""Waivers for the findings that a bundle has, so that a gate fails only on new ones."""

import re
import textwrap

from qualification.core.findings import FAIL, WARN, Finding
from qualification.evidence.manifest import Manifest
from qualification.io.text import toml_value


def _literal(text: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", text)


def _place(where: str) -> str:
    """A run's work folder has another name each time."""
    return re.sub(r"^/.*/qualify-\w{8}/", "*/", _literal(where)) or "*"


def _patterns(finding: Finding) -> list[str]:
    """A twin's places are its label and each parameter's name, and one waiver does for them all."""
    places = [finding.where, *finding.also]
    head, *other_heads = {place.rpartition(": ")[0] for place in places}
    return [f"{_literal(head)}: *"] if finding.also and head and not other_heads else list(map(_place, places))


def excusable(manifest: Manifest) -> list[Finding]:
    return [
        finding
        for stage, finding in manifest.findings()
        if finding.verdict in (FAIL, WARN) and not finding.cuts_short and finding.rule.startswith(f"{stage}.")
    ]


def write(findings: list[Finding], known: set[tuple[str, str, str]], reason: str) -> list[str]:
    tables = {}
    for finding in findings:
        for where in _patterns(finding):
            keys = {"rule": finding.rule, "name": _literal(finding.name), "where": where, "reason": reason}
            about = textwrap.shorten(finding.message, 118, placeholder=" …")
            lines = [f"# {about}", "[[waive]]", *(f"{key} = {toml_value(value)}" for key, value in keys.items())]
            tables[keys["rule"], keys["name"], keys["where"]] = "\n" + "\n".join(lines) + "\n"
    return [text for key, text in tables.items() if key not in known]
