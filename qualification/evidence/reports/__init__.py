"""The reports of a bundle. Each is a pure function of the manifest, so `verify` can render it again and compare."""

import functools
import re
from pathlib import Path

import jinja2

from qualification.evidence.manifest import Manifest
from qualification.evidence.reports import charts, junit, view
from qualification.evidence.summary import Summary
from qualification.io.text import printable

HTML_FILE, MARKDOWN_FILE, JUNIT_FILE = FILES = ("report.html", "report.md", "junit.xml")

_MARKUP = re.compile(r"[\\`*_{}\[\]<>()#!|~&$@:]|^[-+=]|(?<=www)\.")


def _markdown_text(value: object) -> str:
    """Applied to every value in a Markdown template, so that no text becomes a link, a tag or a table cell."""
    return "<br>".join(_MARKUP.sub(r"\\\g<0>", line.strip()) for line in printable(str(value)).split("\n"))


@functools.cache
def _template(name: str) -> jinja2.Template:
    html = name.endswith(".html.j2")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=html,
        finalize=None if html else _markdown_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(view=view, charts=charts)
    return environment.get_template(name)


def render(manifest: Manifest) -> dict[str, bytes]:
    pages = {name: _template(f"{name}.j2").render(run=manifest).encode(errors="replace") for name in FILES[:2]}
    return pages | {JUNIT_FILE: junit.render(manifest)}


def render_summary(summary: Summary) -> bytes:
    return _template("summary.md.j2").render(run=summary).encode(errors="replace")
