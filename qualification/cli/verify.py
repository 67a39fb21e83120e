"""qualify verify"""

from pathlib import Path

import click

from qualification.cli import options, output
from qualification.cli.wrapping import wrapped
from qualification.engine import verify as runner
from qualification.engine.verify import Verification
from qualification.evidence import reports
from qualification.evidence.manifest import StageResult
from qualification.io import atomic
from qualification.io.messages import InputError
from qualification.stages import STAGES


@click.command()
@click.argument("folder", metavar="DIR", type=options.PATH)
@click.option(
    "--signers", type=options.PATH, metavar="FILE", help="Require a signature by one of these allowed signers."
)
@click.option("--plan", type=options.PATH, metavar="FILE", help="Hold the bundle to your own plan.")
@click.option("--commit", metavar="ID", help="Require that it qualifies this commit, with a clean tree.")
@click.option("--private", type=options.PATH, metavar="DIR", help="The evidence behind a public summary.")
@click.option("--strict", is_flag=True, help="Fail on warnings too, whether or not the run did.")
@click.option(
    "--report", "page", type=options.PATH, metavar="FILE", help="Write an HTML report of what was recomputed."
)
@options.as_json
def verify(
    folder: Path,
    signers: Path | None,
    plan: Path | None,
    commit: str | None,
    private: Path | None,
    strict: bool,
    page: Path | None,
    as_json: bool,
) -> int:
    """Check a bundle's seal and judge it again."""
    if page and page.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{page} is inside the evidence, whose seal that would break")
    result = runner.verify(folder, runner.Demands(signers, plan, commit, private, strict))
    if page and not result.problems:
        if not result.manifest:
            raise InputError(f"{folder} is a public summary; --report needs its evidence, given with --private")
        atomic.write(page, reports.render(result.manifest, STAGES)[reports.HTML_FILE], overwrite=False)
    return report(result, as_json)


def report(result: Verification, as_json: bool) -> int:
    """Prints the result and returns the exit code. Evidence that does not verify is not quoted at all."""
    source = result.manifest or result.summary
    if as_json:
        broken = {"evidence": StageResult(result.verdict, tuple(result.problems), "", 0.0, {})}
        body = output.result_json(
            result.verdict, result.folder, result.id, broken if result.problems or not source else source.stages
        )
        recomputed = bool(result.manifest) and not result.problems
        body |= {"verified": not result.problems, "recomputed": recomputed, "signer": result.signer or None}
        body |= {"notes": result.notes, "reports_checked": result.reports_checked and not result.problems}
        if recomputed and result.manifest:
            body |= {"subject": result.manifest.subject, "scope": result.manifest.scope}
        output.print_json(body)
    elif result.problems or not source:
        output.print_findings(result.problems)
        output.say(output.coloured("FAIL"), f": {result.folder} does not verify")
    else:
        if result.manifest:
            output.print_manifest(result.manifest)
        else:
            output.print_table(
                ("stage", "verdict"), ([name, output.coloured(s.verdict)] for name, s in source.stages.items())
            )
            output.say("\n", output.coloured(result.verdict.upper()), ", as claimed")
        judged = "; judged again from the raw files" if result.manifest else ""
        judged += "" if result.reports_checked else "; its reports were NOT checked"
        output.say(f"  seal:      intact{judged}" + (f"; signed by {result.signer}" if result.signer else ""))
        notes = ["\n             ".join(wrapped(note, 13)) for note in result.notes]
        output.say("\n  note:      ".join([f"  id:        {result.id}", *notes]))
        if result.manifest:
            output.print_ending(result.manifest)
    return options.UNVERIFIED if result.problems else options.EXIT_CODES[result.verdict]
