"""qualify explain"""

import click

from qualification.cli import options, output
from qualification.engine import explain as rules


@click.command()
@click.argument("identity", metavar="[RULE]", required=False)
@options.as_json
def explain(identity: str | None, as_json: bool) -> int:
    """Say what a rule means and what to do. Without one, list them all."""
    rule = rules.explain(identity) if identity is not None else None
    if as_json:
        output.print_json(rule or {"rules": rules.catalogue()})
    elif rule:
        print(f"{rule.id} ({' or '.join(rule.verdicts)})\n\n{rule.meaning}\n\nNext: {rule.advice}")
    else:
        print(rules.page())
    return options.PASS
