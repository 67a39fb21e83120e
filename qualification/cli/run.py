"""qualify run"""

from pathlib import Path

import click

from qualification.cli import github, options, output, streams
from qualification.cli.progress import Lines, progress
from qualification.engine import run as runner
from qualification.evidence.reports import HTML_FILE


@click.command()
@click.option("--stage", "stages", multiple=True, metavar="S", help="A stage, or cpu (the default), gpu or all.")
@options.plan
@options.python
@click.option("--out", type=options.PATH, metavar="DIR", help="The bundle's folder. Default: evidence/<time>-<stage>.")
@click.option("--work", type=options.PATH, metavar="DIR", help="Where checkpoints and caches go. Default: $TMPDIR.")
@options.jobs
@click.option("--cold", is_flag=True, help="Start every phase from nothing, whatever `preload` says.")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("--dry-run", is_flag=True, help="Check the plan and print what would run.")
@options.sign
@options.as_json
def run(
    stages: tuple[str, ...],
    plan: Path | None,
    python: str | None,
    out: Path | None,
    work: Path | None,
    jobs: int | None,
    cold: bool,
    strict: bool,
    dry_run: bool,
    sign: Path | None,
    as_json: bool,
) -> int:
    """Collect, judge and seal."""
    prepared = runner.prepare(
        runner.Options(stages, plan, python, out, work, jobs or options.default_jobs(), cold, strict, sign)
    )
    if dry_run:
        planned = runner.describe(prepared)
        if as_json:
            output.print_json({"dry_run": True, "python": prepared.python, "stages": planned})
            return options.PASS
        for stage, entries in planned.items():
            for name, lines in entries.items():
                output.say("\n  ".join([stage if name == stage else f"{stage} {name}", *lines]))
        output.say("\nA dry run: nothing ran, and nothing was shown.")
        return options.PASS

    return run_and_tell(prepared, as_json)


def run_and_tell(prepared: runner.Prepared, as_json: bool) -> int:
    try:
        with progress() as display:
            result = runner.run(prepared, display, streams.ignore_signals)
    except runner.Interrupted as stop:
        if as_json:
            output.print_json({"error": options.INTERRUPTED, "verdict": "incomplete", "findings": stop.failures})
        else:
            output.print_findings(stop.failures)
        Lines.write(f"qualify: {options.INTERRUPTED}")
        return options.INCOMPLETE
    manifest = result.manifest
    github.announce(manifest, result.folder)
    if as_json:
        extra = {"subject": manifest.subject, "scope": manifest.scope, "work": result.work and str(result.work)}
        output.print_json(output.result_json(manifest.verdict, result.folder, result.id, manifest.stages) | extra)
    else:
        output.print_manifest(manifest)
        output.say(f"  evidence:  {result.folder} (open {HTML_FILE})\n  id:        {result.id}")
        if result.work:
            output.say(f"  kept:      {result.work} (checkpoints and caches)")
        output.print_ending(manifest)
    return options.EXIT_CODES[manifest.verdict]
