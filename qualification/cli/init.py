"""qualify init"""

import dataclasses
import os
import shlex
import shutil
from pathlib import Path

import click

from qualification.cli import options, output
from qualification.core.folder import Folder
from qualification.core.plan import DEFAULT_FILE, secrets_used
from qualification.engine import bundles
from qualification.engine.judge import sealed_plan
from qualification.engine.verify import verify
from qualification.io import atomic
from qualification.io.messages import PlanError, count
from qualification.scaffold import draft, requirements, secrets, survey

_NONE = "none found; put its command into the plan, which cannot pass until then"


def _with_checks_of_latest_run(text: str, folder: Path) -> tuple[str, list[str]]:
    """`init` runs nothing, so only an earlier run of the same command can say which checks apply."""
    if bundle := bundles.latest(folder):
        result = verify(bundle)
        if result.manifest and not result.problems:
            return requirements.with_todays_checks(text, sealed_plan(Folder(bundle)), result.manifest)
    return text, []


def _interpreter(name: str) -> str:
    if not name:
        return "none found; qualify's own is used"
    return name if "/" in name else f"{name}, from the PATH (now {shutil.which(name)})"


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
    found = survey.look(target.absolute().parent, python, command)
    chosen, *others = secrets.hidden_in([found.command, *found.other_commands], os.environ)
    found = dataclasses.replace(found, command=chosen, other_commands=others)
    variables = [] if no_trainer else secrets_used(chosen)
    text, required = _with_checks_of_latest_run(draft.write(found, no_trainer), target.parent)
    try:
        atomic.write(target, text.encode(), overwrite=force)
    except FileExistsError:
        raise PlanError(f"{target} exists and was left alone; pass --force to replace it") from None
    if as_json:
        output.print_json({"plan": str(target), "found": found, "secrets": variables, "required": required})
        return options.PASS
    rows = {
        "interpreter": _interpreter(found.python),
        "lock": found.lock or "none found",
        "tests": found.tests or "none found",
        "framework": found.framework or "none found",
        "trainer": (
            "none, as asked"
            if no_trainer
            else shlex.join(found.command).replace("'{python}'", "python").replace("'{out}'", "{out}") or _NONE
        ),
    }
    if required:
        rows["required"] = f"{count(len(required), 'check')} that ran in the latest bundle"
    elif found.command and not no_trainer:
        rows["required"] = "no check yet; after a run, `qualify waive` requires those that ran"
    if variables:
        rows["secrets"] = f"left out of the plan; set {', '.join(variables)} wherever it runs"
    output.say(
        "\n".join(
            [f"Wrote {target}", *(f"  {name + ':':13}{text}" for name, text in rows.items()), "Next: qualify run"]
        )
    )
    return options.PASS
