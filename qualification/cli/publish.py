"""qualify publish"""

from pathlib import Path

import click

from qualification.cli import options, output
from qualification.cli.verify import report
from qualification.engine import publish as runner
from qualification.engine.verify import verify


@click.command()
@click.argument("folder", metavar="DIR", type=options.PATH)
@click.argument("out", type=options.PATH)
@options.sign
@options.as_json
def publish(folder: Path, out: Path, sign: Path | None, as_json: bool) -> int:
    """Write a sealed public summary of private evidence."""
    if (private := verify(folder)).problems:
        return report(private, as_json)
    summary, identity = runner.publish(private, out, sign)
    if as_json:
        output.print_json(
            output.result_json(summary.verdict, out, identity, summary.stages) | {"private_id": private.id}
        )
    else:
        output.say(f"Wrote {out}: the summary of a run whose verdict is ", output.coloured(summary.verdict))
        output.say(f"  id:        {identity}\n  private:   {private.id}")
    return options.PASS
