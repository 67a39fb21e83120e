"""qualify explain"""

import textwrap

import click

from qualification.cli import options, output
from qualification.cli.wrapping import wrapped
from qualification.core.catalogue import Rule
from qualification.engine import examples
from qualification.engine import explain as rules


def _prose(text: str) -> str:
    return "\n".join(wrapped(text, 0))


def _code(title: str, code: str) -> str:
    """Never wrapped, so that it can be copied."""
    return f"{title}:\n{textwrap.indent(code.rstrip(), '    ')}"


def _described(rule: Rule) -> str:
    paragraphs = [f"{rule.id} ({' or '.join(rule.verdicts)})", _prose(rule.meaning)]
    if rule.why:
        paragraphs.append(_prose(f"Why it matters: {rule.why}"))
    if example := examples.by_rule().get(rule.id):
        paragraphs += [_code("Example", example.faulty), _code("Fixed", example.fixed)]
    return "\n\n".join([*paragraphs, _prose(f"Next: {rule.advice}")])


@click.command()
@click.argument("identity", metavar="[RULE]", required=False)
@options.as_json
def explain(identity: str | None, as_json: bool) -> int:
    """Say what a rule means, why it matters and what to do. Without one, list them all."""
    rule = rules.explain(identity) if identity is not None else None
    if as_json:
        output.print_json(rules.as_data(rule) if rule else {"rules": list(map(rules.as_data, rules.catalogue()))})
    else:
        print(_described(rule) if rule else rules.page())
    return options.PASS
