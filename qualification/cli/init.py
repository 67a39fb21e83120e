"""qualify init"""

from pathlib import Path

import click

from qualification.cli import options, output
from qualification.core.plan import DEFAULT_FILE
from qualification.io import atomic
from qualification.io.messages import PlanError
from qualification.scaffold import draft, survey


@click.command()
@options.plan
@options.python
@click.option("--force", is_flag=True, help="Replace a plan that exists.")
@options.as_json
def init(plan: Path | None, python: str | None, force: bool, as_json: bool) -> int:
    """Write a commented plan from what is in this folder."""
    target = plan or DEFAULT_FILE
    found = survey.look(target.absolute().parent, python)
    try:
        atomic.write(target, draft.write(found).encode(), overwrite=force)
    except FileExistsError:
        raise PlanError(f"{target} exists and was left alone; pass --force to replace it") from None
    if as_json:
        output.print_json({"plan": str(target), "found": found})
        return options.PASS
    trainer = found.trainer
    rows = {
        "interpreter": found.python or "none found; qualify's own is used",
        "lock": found.lock or "none found",
        "tests": found.tests or "none found",
        "framework": found.framework or "none found",
        "trainer": (
            (trainer.script + ("" if trainer.complete else " (finish its [[resume]] entry)"))
            if trainer
            else "none found"
        ),
    }
    output.say(
        "\n".join(
            [f"Wrote {target}", *(f"  {name + ':':13}{text}" for name, text in rows.items()), "Next: qualify run"]
        )
    )
    return options.PASS
