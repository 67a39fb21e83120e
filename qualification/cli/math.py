"""qualify math"""

import contextlib
import dataclasses
import functools
import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from qualification.cli import options, output
from qualification.io.datasets import optional
from qualification.io.messages import InputError, count, some
from qualification.rewards import mathematics
from qualification.rewards.adapters import exports
from qualification.rewards.mathematics import checking
from qualification.rewards.mathematics.catalog import KINDS, LANGUAGES, MODULES
from qualification.rewards.mathematics.examples import DATASET, Selection, load_valid

_SELECTORS = [
    click.option(
        "--source", metavar="FILE", help="NDJSON, Parquet or owner/name@REVISION. Default: the pinned Hub data set."
    ),
    click.option("--revision", metavar="ID", help="Another revision of the Hub data set."),
    click.option("--language", default="ru", show_default=True, help="en or ru."),
    click.option("--mode", default="interpolate", show_default=True, help="train, interpolate, extrapolate or all."),
    click.option("--category", "categories", multiple=True, help="Only this one of the mode's. May be repeated."),
    click.option("--module", "modules", multiple=True, help="Only this module. May be repeated."),
    click.option(
        "--limit", type=click.IntRange(0), default=100, show_default=True, metavar="N", help="The most rows; 0 for all."
    ),
    click.option(
        "--shuffle", type=click.IntRange(0), default=0, metavar="N", help="Shuffle through a buffer of this many rows."
    ),
    click.option("--seed", type=int, default=42, show_default=True),
]


def selects(command: Callable[..., int]) -> Callable[..., int]:
    """Gives the command a `selection`."""

    @functools.wraps(command)
    def with_selection(source: str | None, language: str, mode: str, **given: Any) -> int:
        filters: dict[str, Any] = {
            key: tuple(word.lower() for word in given.pop(key)) for key in ("categories", "modules")
        }
        filters |= {key: given.pop(key) for key in ("revision", "limit", "shuffle", "seed")}
        return command(
            selection=Selection(source or DATASET, language=language.lower(), mode=mode.lower(), **filters), **given
        )

    return functools.reduce(lambda inner, option: option(inner), reversed(_SELECTORS), with_selection)


@click.group()
def math() -> None:
    """An exact reward for the Mathematics Dataset."""


@math.command()
@options.as_json
def catalog(as_json: bool) -> int:
    """List the modules, with their kinds of answer."""
    if as_json:
        output.print_json({"modules": MODULES, "kinds": KINDS, "languages": LANGUAGES})
    else:
        output.print_table(
            ("module", "kind", "modes"), ([n, " or ".join(m.kinds), ", ".join(m.modes)] for n, m in MODULES.items())
        )
    return options.PASS


@math.command()
@click.option("--module", required=True)
@click.option("--question", required=True)
@click.option("--reference", required=True)
@click.option("--answer", required=True, help="The whole response.")
@options.as_json
def grade(module: str, question: str, reference: str, answer: str, as_json: bool) -> int:
    """Grade one response. A wrong one still exits 0; an invalid reference exits 2."""
    try:
        fields = dataclasses.asdict(result := mathematics.grade(module, question, reference, answer))
    except mathematics.InvalidReference as error:
        raise InputError(str(error)) from None
    print(
        json.dumps(fields)
        if as_json
        else "\n".join(f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in fields.items())
    )
    if result.reward is None:
        click.echo(f"qualify: --reference is not a valid answer of the kind `{result.kind}`", err=True)
    return options.USAGE if result.reward is None else options.PASS


@math.command("self-check")
@selects
@click.option("--require-all-modules", is_flag=True, help="Fail unless every module of the mode was seen.")
@options.as_json
def self_check(selection: Selection, require_all_modules: bool, as_json: bool) -> int:
    """Check that every reference grades as correct against itself."""
    report = checking.self_check(selection, require_all_modules)
    if as_json:
        output.print_json(report)
        return options.EXIT_CODES[report["verdict"]]
    for error in report["errors"]:
        output.say(
            f"{error['status']}: {error['answer'][:80]!r} as {error['kind']}, in {error['module']}: {error['question'][:200]}"
        )
    if report["missing_modules"] and report["checked"]:
        output.say(f"not seen: {some(report['missing_modules'])}")
    seen = f"{count(len(report['coverage']), 'module')} and {count(len(report['kinds']), 'kind')}"
    totals = (
        f": {report['statuses'].get('correct', 0):,} of {count(report['checked'], 'reference')} are valid, in {seen}"
    )
    output.say(
        output.coloured(report["verdict"].upper()),
        f"{totals} (--language {selection.language} --mode {selection.mode} --limit {selection.limit})",
    )
    return options.EXIT_CODES[report["verdict"]]


@math.command()
@click.argument("framework", type=click.Choice(["verifiers", "harbor", "nemo", "agentenv"], case_sensitive=False))
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="A folder that does not exist yet.")
@selects
@options.as_json
def export(framework: str, out: Path, selection: Selection, as_json: bool) -> int:
    """Write tasks for a framework."""
    written = exports.export(framework, selection, out)
    output.tell(as_json, {"out": str(out), "tasks": written}, f"Wrote {count(written, 'task')} to {out}")
    return options.PASS


@math.command()
@click.argument("framework", type=click.Choice(["openenv", "nemo"], case_sensitive=False))
@click.option("--host", default="127.0.0.1", show_default=True, help="The server has no authentication.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@selects
def serve(framework: str, host: str, port: int, selection: Selection) -> int:
    """Serve the environment until interrupted. NeMo Gym's requests bring their own rows."""
    extra = {"nemo": "nemo-gym"}.get(framework, framework)
    adapter, uvicorn = (optional(name, extra) for name in (f"qualification.rewards.adapters.{framework}", "uvicorn"))
    application = adapter.application(host, port) if framework == "nemo" else adapter.application(load_valid(selection))
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener, contextlib.suppress(KeyboardInterrupt):
        click.echo(f"Serving {framework} on http://{host}:{port}", err=True)
        uvicorn.Server(uvicorn.Config(application, log_level="warning", timeout_graceful_shutdown=5)).run([listener])
    return options.PASS
