"""qualify attest"""

import hashlib
from pathlib import Path

import click

from qualification.cli import options, output
from qualification.cli.verify import report
from qualification.engine.verify import verify
from qualification.evidence import intoto
from qualification.evidence.manifest import PLAN_FILE
from qualification.io.messages import InputError


@click.command()
@click.argument("folder", metavar="DIR", type=options.PATH)
@options.as_json
def attest(folder: Path, as_json: bool) -> int:
    """Print a bundle's verdict as an in-toto statement."""
    if (result := verify(folder)).problems:
        return report(result, as_json)
    if not result.manifest:
        raise InputError(f"{folder} is a public summary; attest the private evidence")
    plan_digest = hashlib.sha256((folder / PLAN_FILE).read_bytes()).hexdigest()
    output.print_json(intoto.statement(result.manifest, result.id, plan_digest))
    return options.PASS
