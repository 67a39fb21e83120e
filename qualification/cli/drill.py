"""qualify drill"""

from pathlib import Path

import click
import msgspec

from qualification.cli import options, output
from qualification.cli.progress import progress
from qualification.engine import drill as runner
from qualification.engine.run import Options
from qualification.evidence.reports import HTML_FILE


@click.command()
@click.argument("names", metavar="[FAULT]...", nargs=-1)
@click.option("--list", "listing", is_flag=True, help="Name the faults, and run none.")
@options.python
@click.option(
    "--out", type=options.PATH, metavar="DIR", help="Keep the evidence here. That of named faults is always kept."
)
@options.jobs
@options.as_json
def drill(
    names: tuple[str, ...], listing: bool, python: str | None, out: Path | None, jobs: int | None, as_json: bool
) -> int:
    """Plant known faults in the reference stack, and see them caught."""
    faults, keep = runner.select(names), bool(names or out)
    if listing:
        if as_json:
            output.print_json({"faults": faults})
        else:
            output.print_table(("fault", "twin", "what goes wrong"), ([f.name, f.twin, f.description] for f in faults))
        return options.PASS
    with progress() as display:
        score, result = runner.run(
            faults, Options(python=python, out=out, jobs=jobs or options.default_jobs()), display, keep
        )
    lists = msgspec.structs.asdict(score)
    if as_json:
        output.print_json({"verdict": score.verdict, **lists, "evidence": str(result.folder) if keep else None})
        return options.EXIT_CODES[score.verdict]
    shown = {
        row.fault for row in (*score.missed, *score.false_alarms, *score.not_run[:1], *(score.caught if names else ()))
    }
    output.print_findings(finding for _, finding in result.manifest.findings() if finding.name in shown)
    words = {"caught": "caught", "missed": "MISSED", "false_alarms": "FALSE ALARM", "not_run": "not run"}
    output.print_table(
        ("fault", "result", "rule", "what goes wrong"),
        ([row.fault, words[kind], row.rule, row.description] for kind, rows in lists.items() for row in rows),
    )
    totals = f": {len(score.caught)} of {len(faults)} faults caught, {len(score.missed)} missed; "
    totals += f"{len(score.false_alarms)} of {len({fault.twin for fault in faults})} clean twins raised a false alarm"
    output.say("\n", output.coloured(score.verdict.upper()), totals)
    if keep:
        output.say(f"  evidence:  {result.folder} (open {HTML_FILE})")
    return options.EXIT_CODES[score.verdict]
