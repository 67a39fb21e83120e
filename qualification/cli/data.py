"""qualify data"""

from pathlib import Path

import click

from qualification.blends import prepare
from qualification.blends.proofs import convert
from qualification.cli import options, output
from qualification.cli.progress import counter
from qualification.io.blend_manifest import FILE
from qualification.io.datasets import Source
from qualification.io.messages import count

_SOURCE = "Its Parquet file or folder, or owner/name@REVISION."


@click.group()
def data() -> None:
    """Prepare training data."""


@data.command()
@click.option(
    "--source", required=True, metavar="DIR", help="A folder of BLEND.jsonl files, or owner/name@REVISION on the Hub."
)
@click.option("--out", required=True, type=options.PATH, metavar="DIR")
@click.option("--dapo", metavar="SOURCE", help=f"DAPO-Math-17k. {_SOURCE}")
@click.option("--skywork", metavar="SOURCE", help=f"Skywork-OR1-RL-Data. {_SOURCE}")
@click.option(
    "--blend", "blends", multiple=True, metavar="NAME", help="Only this blend. May be repeated. Default: all six."
)
@click.option(
    "--sample", type=click.IntRange(0), default=0, metavar="N", help="The first N rows of each, into OUT/sample-N."
)
@click.option("--force", is_flag=True, help="Ignore the cache, and replace whatever is in the way.")
@click.option(
    "--ray", is_flag=False, flag_value="local", metavar="[ADDRESS]", help="Resolve on Ray, embedded unless given."
)
@options.as_json
def prep(
    source: str,
    out: Path,
    dapo: str | None,
    skywork: str | None,
    blends: tuple[str, ...],
    sample: int,
    force: bool,
    ray: str | None,
    as_json: bool,
) -> int:
    """Resolve the RL blends' placeholders, and split them."""
    sources = {name: Source.parse(text) for name, text in (("dapo", dapo), ("skywork", skywork)) if text}
    out, names = out / f"sample-{sample}" if sample else out, tuple(dict.fromkeys(name.lower() for name in blends))
    with counter() as show:
        result = prepare.prepare(prepare.Request(Source.parse(source), out, sources, names, sample, force, ray), show)
    made = result.manifest.blends
    if as_json:
        output.print_json(
            {"manifest": str(out / FILE), "blends": made, "cached": result.cached, "warnings": result.warnings}
        )
        return options.PASS
    rows = (
        [name, *(f"{n:,}" for n in (b.train.rows, b.val.rows, b.resolved)), "cached" if name in result.cached else ""]
        for name, b in made.items()
    )
    output.print_table(("blend", "train", "val", "resolved", ""), rows)
    output.say("\n".join([*(f"warning: {text}" for text in result.warnings), f"manifest: {out / FILE}"]))
    return options.PASS


@data.command()
@click.option("--input", "source", required=True, type=options.PATH, metavar="FILE")
@click.option("--output", "target", required=True, type=options.PATH, metavar="FILE")
@click.option("--problem-field", default="problem", show_default=True)
@click.option("--agent-name", default="proof_simple_agent", show_default=True)
@click.option("--force", is_flag=True, help="Replace an output that exists.")
@options.as_json
def proofs(source: Path, target: Path, problem_field: str, agent_name: str, force: bool, as_json: bool) -> int:
    """Convert raw proof problems to NeMo Gym rows."""
    written = convert(source, target, problem_field, agent_name, force)
    output.tell(as_json, {"output": str(target), "rows": written}, f"Wrote {count(written, 'row')} to {target}")
    return options.PASS
