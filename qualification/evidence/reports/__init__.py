"""The reports of a bundle. Each is a pure function of the manifest, so `verify` can render it again and compare."""

import functools
import re
from pathlib import Path

import jinja2

from qualification.core.facts import PACKAGES, TOOLCHAIN
from qualification.core.sections import Column, Section
from qualification.core.stage import Stages
from qualification.evidence.manifest import Manifest
from qualification.evidence.reports import charts, junit, view
from qualification.evidence.summary import Summary
from qualification.io.text import printable

HTML_FILE, MARKDOWN_FILE, JUNIT_FILE = FILES = ("report.html", "report.md", "junit.xml")

_MARKUP = re.compile(r"[\\`*_{}\[\]<>()#!|~&$@:]|^[-+=]|(?<=www)\.")


def _markdown_text(value: object) -> str:
    """Applied to every value in a Markdown template, so that no text becomes a link, a tag or a table cell."""
    return "<br>".join(_MARKUP.sub(r"\\\g<0>", line.strip()) for line in printable(str(value)).split("\n"))


def _html_text(value: object) -> object:
    """Escaping leaves control characters, and those that turn the direction of writing."""
    return printable(value) if type(value) is str else value


@functools.cache
def _template(name: str) -> jinja2.Template:
    html = name.endswith(".html.j2")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=html,
        finalize=_html_text if html else _markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(view=view, charts=charts)
    return environment.get_template(name)


def render(manifest: Manifest, registry: Stages) -> dict[str, bytes]:
    parts = [part for name, stage in registry.items() for part in stage.report(manifest.entries(name))]
    values = {
        "run": manifest,
        "columns": view.columns_of(
            manifest, sorted((p for p in parts if isinstance(p, Column)), key=lambda column: column.position)
        ),
        "sections": [part for part in parts if isinstance(part, Section)],
        "tables": {"Toolchain": manifest.table(TOOLCHAIN), "Packages": manifest.table(PACKAGES)},
    }
    pages = {name: _template(f"{name}.j2").render(values).encode(errors="replace") for name in FILES[:2]}
    return pages | {JUNIT_FILE: junit.render(manifest)}


def render_summary(summary: Summary) -> bytes:
    return _template("summary.md.j2").render(run=summary).encode(errors="replace")
