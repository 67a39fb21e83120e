"""qualify proof"""

import os
from pathlib import Path
from typing import Any

import click

from qualification.cli import options, output
from qualification.cli.progress import counter
from qualification.io.messages import PlanError
from qualification.io.text import read_text
from qualification.rewards.proof import files, gate, judges, reward

think_end = click.option("--assert-think-end", is_flag=True, help="A response must have </think>.")
_SECONDS = click.FloatRange(0, 30 * 24 * 3600, min_open=True)


@click.group()
def proof() -> None:
    """A reward for written proofs, from judges."""


@proof.command("format")
@click.argument("file", type=options.PATH)
@think_end
@options.as_json
def check_format(file: Path, assert_think_end: bool, as_json: bool) -> int:
    """Hold one response against the format gate: 0 well formed, 1 not."""
    parts = gate.split(read_text(file), assert_think_end)
    if as_json:
        sizes = {"proof_characters": len(parts.proof), "analysis_characters": len(parts.analysis)}
        output.print_json(
            {"reason": parts.reason, "r_format": int(not parts.reason), "s_prime": parts.self_score, **sizes}
        )
    else:
        output.say(
            f"reason: {parts.reason}" if parts.reason else f"well formed, and it scores itself {parts.self_score:g}"
        )
    return options.FAIL if parts.reason else options.PASS


@proof.command()
@click.argument("file", type=options.PATH)
@click.option(
    "--judge", "urls", multiple=True, metavar="URL", help="May be repeated. Default: from $JUDGE_SERVER_ARGS and SLURM."
)
@click.option("--model", help="Default: the first that the judge lists. Its key is $JUDGE_API_KEY.")
@click.option(
    "--alpha", type=click.FloatRange(0, 1e6), default=1.0, show_default=True, help="The weight of the verifier's score."
)
@click.option(
    "--beta",
    type=click.FloatRange(0, 1e6),
    default=0.0,
    show_default=True,
    help="The weight of an honest self-evaluation.",
)
@click.option(
    "--zero-groups", type=click.IntRange(1), metavar="N", help="A problem's N responses all get 0 if no proof scores."
)
@think_end
@click.option("--temperature", type=click.FloatRange(0, 2), default=1.0, show_default=True)
@click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), default=1.0, show_default=True)
@click.option("--max-tokens", type=click.IntRange(1), help="Default: the server's.")
@click.option("--timeout", type=_SECONDS, default=3600, show_default=True, help="Seconds for one request.")
@click.option(
    "--health-timeout", type=_SECONDS, default=60, show_default=True, help="Seconds to wait for a first judge."
)
@click.option(
    "--retries", type=click.IntRange(0, 20), default=2, show_default=True, help="Further rounds through the judges."
)
@click.option(
    "--log", type=options.PATH, metavar="FILE", envvar="PROOF_JUDGE_LOG_JSONL_PATH", help="Append diagnostics here."
)
@click.option("--jobs", type=click.IntRange(1, 1024), default=8, show_default=True, help="Groups at a time.")
@options.as_json
def grade(file: Path, urls: tuple[str, ...], zero_groups: int | None, as_json: bool, **given: Any) -> int:
    """Score JSON Lines of `problem` and `response`. An outage exits 3."""
    if odd := [key for key, value in given.items() if value != value]:
        raise PlanError(f"--{odd[0].replace('_', '-')} must be a number")
    responses = files.read(file)
    groups = list(files.groups(file, responses, zero_groups))
    sampling = {key: given[key] for key in ("temperature", "top_p", "max_tokens") if given[key] is not None}
    try:
        found, model = (list(urls), "") if urls else judges.discover(os.environ)
        key = os.environ.get("JUDGE_API_KEY", "EMPTY")
        pool = judges.Judges(found, given["model"] or model, key, sampling, given["timeout"], given["retries"])
    except ValueError as error:
        raise PlanError(f"--judge: {error}") from None
    if any(not gate.split(response, given["assert_think_end"]).reason for _, _, response in responses):
        pool.wait_until_healthy(given["health_timeout"])
    grader = reward.Grader(
        pool, given["alpha"], given["beta"], given["assert_think_end"], bool(zero_groups), str(given["log"] or "")
    )
    with counter() as show:
        report = files.grade(grader, groups, given["jobs"], lambda done: show("grading", done, len(responses)))
    if as_json:
        output.print_json(report)
        return options.EXIT_CODES[report["verdict"]]
    rows = (
        [str(r["line"]), "error" if r["error"] else f"{r['reward']:g}", r["error"] or r["reason"] or ""]
        for r in report["results"]
    )
    output.print_table(("line", "reward", "why"), rows)
    output.say(
        f"{report['graded']} graded, {report['errors']} errors, {report['unreadable_verdicts']} verdicts with no score, which count as 0"
    )
    return options.EXIT_CODES[report["verdict"]]
