"""qualify init"""

import dataclasses
import os
import shlex
from pathlib import Path

import click

from qualification.cli import options, output
from qualification.core.plan import DEFAULT_FILE, secrets_used
from qualification.io import atomic
from qualification.io.messages import PlanError
from qualification.scaffold import draft, secrets, survey

_NONE = "none found; put its command into the plan, which cannot pass until then"


@click.command()
@options.plan
@options.python
@click.option("--force", is_flag=True, help="Replace a plan that exists.")
@click.option("--no-trainer", is_flag=True, help="Write a plan for the environment alone.")
@options.as_json
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def init(
    plan: Path | None, python: str | None, force: bool, no_trainer: bool, as_json: bool, command: tuple[str, ...]
) -> int:
    """Write a commented plan from what is in this folder. After `--`, you may give your training command."""
    target = plan or DEFAULT_FILE
    found = survey.look(target.absolute().parent, python)
    chosen, *others = secrets.hidden_in([command or found.command, *found.other_commands], os.environ)
    found = dataclasses.replace(found, command=chosen, other_commands=others)
    variables = [] if no_trainer else secrets_used(chosen)
    try:
        atomic.write(target, draft.write(found, no_trainer).encode(), overwrite=force)
    except FileExistsError:
        raise PlanError(f"{target} exists and was left alone; pass --force to replace it") from None
    if as_json:
        output.print_json({"plan": str(target), "found": found, "secrets": variables})
        return options.PASS
    rows = {
        "interpreter": found.python or "none found; qualify's own is used",
        "lock": found.lock or "none found",
        "tests": found.tests or "none found",
        "framework": found.framework or "none found",
        "trainer": (
            "none, as asked"
            if no_trainer
            else shlex.join(found.command).replace("'{python}'", "python").replace("'{out}'", "{out}") or _NONE
        ),
    }
    if variables:
        rows["secrets"] = f"left out of the plan; set {', '.join(variables)} wherever it runs"
    output.say(
        "\n".join(
            [f"Wrote {target}", *(f"  {name + ':':13}{text}" for name, text in rows.items()), "Next: qualify run"]
        )
    )
    return options.PASS
