"""Exit codes, and the options that several commands share."""

from pathlib import Path

import click

from qualification.io.hashing import default_jobs as default_jobs

PASS, FAIL, USAGE, INCOMPLETE, UNVERIFIED = 0, 1, 2, 3, 4
EXIT_CODES = {"pass": PASS, "fail": FAIL, "incomplete": INCOMPLETE}

PATH = click.Path(path_type=Path)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout and nothing else.")
plan = click.option("--plan", type=PATH, metavar="FILE", help="The plan. Default: ./qualify.toml.")
python = click.option("--python", metavar="EXE", help="The subject's interpreter, in place of the plan's.")
sign = click.option("--sign", type=PATH, metavar="KEY", help="Sign the seal with this SSH key.")
jobs = click.option(
    "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Commands at a time. Default: the cores, up to 8."
)


INTERRUPTED = "interrupted; nothing unfinished was sealed"
