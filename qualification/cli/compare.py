"""qualify compare"""

from pathlib import Path

import click

from qualification.cli import options, output
from qualification.cli.verify import report
from qualification.engine import compare as runner
from qualification.engine.verify import verify
from qualification.evidence import matching
from qualification.io.text import one_line

MAX_ROWS = 40


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.as_json
def compare(a: Path, b: Path, as_json: bool) -> int:
    """Say what changed between two bundles."""
    first, second = verify(a), verify(b)
    if broken := next((side for side in (first, second) if side.problems), None):
        return report(broken, as_json)
    result = runner.compare(first, second)
    speed, memory = (matching.wording(result.matches, kind) for kind in ("seconds", "peak_bytes"))
    if as_json:
        sides = {
            name: {"evidence": str(s.folder), "id": s.id, "verdict": s.verdict}
            for name, s in (("a", first), ("b", second))
        }
        rest = {"not_compared": result.not_compared, "speed": speed, "memory": memory, "matches": result.matches}
        output.print_json(
            sides | {"changes": result.changes, "training": result.training, "lost_checks": result.lost_checks} | rest
        )
        return options.PASS
    output.say(f"A: {a} (", output.coloured(first.verdict), f")\nB: {b} (", output.coloured(second.verdict), ")\n")
    if result.lost_checks:
        output.say(
            "Lost checks, which ran in A and not in B:\n"
            + "".join(f"  {one_line(name)}\n" for name in result.lost_checks)
        )
    for topic, changes in result.changes.items():
        if changes:
            output.print_table(
                (topic, "A", "B"), ([c.name, c.a or "absent", c.b or "absent"] for c in changes[:MAX_ROWS])
            )
            output.say(f"and {len(changes) - MAX_ROWS} more; --json has them all\n" if len(changes) > MAX_ROWS else "")
    for name, change in result.training.items():
        start = (
            f"Training changed from update {change.update}, first in `{change.link}`"
            if change.update
            else "Training is unchanged"
        )
        output.say(one_line(f"{start} ({name}): {change.summary}"))
    if not result.training:
        output.say("Training was not compared. That takes two full bundles in which the same entry trained.")
    output.say(
        "Unchanged: " + (", ".join(topic for topic, changes in result.changes.items() if not changes) or "nothing")
    )
    if result.not_compared:
        output.say("Recorded on one side only: " + ", ".join(result.not_compared))
    output.say(f"Speed and memory: {speed}" if speed == memory else f"Time: {speed}\nPeak memory: {memory}")
    return options.PASS
