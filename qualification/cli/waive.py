"""qualify waive"""

from pathlib import Path

import click

from qualification.cli import options, output
from qualification.cli.verify import report
from qualification.core import plan as plans
from qualification.core.folder import Folder
from qualification.engine import bundles
from qualification.engine.judge import sealed_plan
from qualification.engine.run import DEFAULT_PARENT
from qualification.engine.verify import verify
from qualification.evidence.manifest import PLAN_FILE
from qualification.io import atomic
from qualification.io.messages import InputError, count, some
from qualification.io.text import read_text
from qualification.scaffold import requirements, secrets, waivers
from qualification.stages import STAGES


@click.command()
@click.argument("folder", metavar="[DIR]", type=options.PATH, required=False)
@options.plan
@click.option("--reason", default="", help="For every waiver. Without it, the plan is refused until you write them in.")
@options.as_json
def waive(folder: Path | None, plan: Path | None, reason: str, as_json: bool) -> int:
    """Add a waiver to the plan for each finding of a bundle, by default the latest, and require the checks that ran."""
    folder = folder or bundles.latest()
    if not folder:
        raise InputError(f"there is no bundle in {DEFAULT_PARENT}; run qualify first, or name one")
    if (result := verify(folder)).problems:
        return report(result, as_json)
    if not result.manifest:
        raise InputError(f"{folder} is a public summary; name the private evidence")
    target = plan or plans.DEFAULT_FILE
    if target.exists():
        text = read_text(target, plans.MAX_PLAN_BYTES)
    else:
        text = secrets.in_sealed_plan(read_text(folder / PLAN_FILE, plans.MAX_PLAN_BYTES))
    text = text.rstrip("\n") + "\n"
    known = {(waiver.rule, waiver.name, waiver.where) for waiver in plans.parse(text, str(target), STAGES).waivers}
    text, required = requirements.with_todays_checks(text, sealed_plan(Folder(folder)), result.manifest)
    added = waivers.write(waivers.excusable(result.manifest), known, reason)
    plans.parse(text + "".join(added).replace('reason = ""', 'reason = "?"'), str(target), STAGES)
    if added or required or not target.exists():
        atomic.write(target, (text + "".join(added)).encode())
    advice = " Write in each one's `reason`." if added and not reason else ""
    if required:
        advice += f" The plan now requires {count(len(required), 'more check')}."
    if blocking := [finding.rule for _, finding in result.manifest.findings() if finding.cuts_short]:
        advice += f" No waiver helps with {some(dict.fromkeys(blocking))}, which kept checks from running."
    summary = {"plan": str(target), "added": len(added), "required": required}
    output.tell(as_json, summary, f"Added {count(len(added), 'waiver')} to {target}.{advice}")
    return options.PASS
