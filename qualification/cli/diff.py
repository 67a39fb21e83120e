"""qualify diff"""

import json
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from qualification import frameworks
from qualification.checkpoints import diff as differ
from qualification.checkpoints.diff import Diff
from qualification.checkpoints.gaps import Gap
from qualification.checkpoints.groups import STATE_GROUPS
from qualification.checkpoints.policy import Tolerance
from qualification.cli import options
from qualification.cli.wrapping import inert, wrapped
from qualification.io.messages import count, some
from qualification.io.text import one_line

MAX_ROWS_PER_GROUP = 12


def _tolerance(_: object, __: object, words: tuple[str, ...]) -> Tolerance | None:
    sizes = {name.strip().lower() or "abs": size for name, _, size in (word.rpartition("=") for word in words)}
    if unknown := sizes.keys() - {"abs", "rel"}:
        raise click.BadParameter(f"`{min(unknown)}` is neither `abs` nor `rel`")
    try:
        return Tolerance(**{name: float(size) for name, size in sizes.items()}) if sizes else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@click.option("--ignore", multiple=True, metavar="GLOB", help="Leave out these keys, and those below them.")
@click.option(
    "--tolerance",
    multiple=True,
    metavar="abs=N|rel=N",
    callback=_tolerance,
    help="Let floating-point values differ by this much. A number alone is `abs`.",
)
@options.as_json
def diff(a: Path, b: Path, ignore: tuple[str, ...], tolerance: Tolerance | None, as_json: bool) -> int:
    """Compare two checkpoints by value: 0 equal, 1 different."""
    result = differ.diff(a, b, ignore, frameworks.layouts(), tolerance)
    if not result.equal:
        verdict = "fail"
    elif result.compared:
        verdict = "pass"
    else:
        verdict = "incomplete"
    if as_json:
        print(json.dumps({"verdict": verdict, **msgspec.to_builtins(result), "equal": verdict == "pass"}, indent=1))
    else:
        for line in map(one_line, _lines(result)):
            print(inert("\n    ".join(wrapped(line, 4))))
    return options.EXIT_CODES[verdict]


def _lines(result: Diff) -> Iterator[str]:
    rows: dict[str, list[str]] = {group: [] for group in (*STATE_GROUPS, "other", "logs")}
    for d in sorted(result.differences, key=lambda d: -(d.max_abs or 0)):
        gap = str(Gap(d.count, d.elements, d.max_abs, d.max_rel, d.max_ulp))
        sides = f"{d.a} against {d.b}" if d.elements <= 4 else d.a
        rows[d.group].append(f"{d.key}: " + "; ".join(filter(None, [sides, gap])))
    for side, keys in (("A", result.only_in_a), ("B", result.only_in_b)):
        for key, group in keys.items():
            rows[group].append(f"{key}: only in {side}")
    for group, lines in rows.items():
        if lines or group in result.compared:
            yield f"{group}: " + (
                count(len(lines), "difference") if lines else "equal"
            ) + f" ({count(result.compared.get(group, 0), 'key')} compared)"
            yield from (f"  {line}" for line in lines[:MAX_ROWS_PER_GROUP])
            if len(lines) > MAX_ROWS_PER_GROUP:
                yield f"  and {len(lines) - MAX_ROWS_PER_GROUP:,} more; --json has them all"
    remarks = {
        "layout": result.layouts,
        "ignored": result.ignored,
        "within the tolerance": [f"{d.key} ({d.max_abs:.2g})" for d in result.tolerated],
        "--ignore matched nothing": result.unused_ignores,
        "stamps that differ and are not values": result.stamps,
        "of unknown format, compared as bytes": result.compared_as_bytes,
    }
    yield from (f"{label}: {some(items)}" for label, items in remarks.items() if items)
    if not result.equal:
        yield "DIFFERENT"
    elif not result.compared:
        yield "INCOMPLETE: there was nothing to compare"
    else:
        yield "EQUAL within the tolerance" if result.tolerated else "EQUAL"
