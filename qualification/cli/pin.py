"""qualify pin"""

from pathlib import Path

import click

from qualification.cli import options, output
from qualification.core.plan import load
from qualification.io.messages import count
from qualification.stages import STAGES
from qualification.stages.sources import pinning as runner


@click.command()
@options.plan
@options.python
@options.as_json
def pin(plan: Path | None, python: str | None, as_json: bool) -> int:
    """Freeze the plan's source trees."""
    results = runner.pin(*load(plan, STAGES), python)
    if as_json:
        output.print_json({"pins": results})
    if not as_json:
        for result in results:
            changes = ", ".join(f"{len(names)} {kind}" for kind, names in (result.changes or {}).items() if names)
            state = "new" if result.changes is None else changes or "unchanged"
            commit = f" at {result.commit[:12]}{' with a patch' if result.patched else ''}" if result.commit else ""
            output.say(f"{result.pin}: {count(result.files, 'file')} of {result.name}{commit} ({state})")
    return options.PASS
