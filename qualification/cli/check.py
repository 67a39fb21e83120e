"""`qualify check`: a plan of one `[[training]]` entry, from the command line."""

import shlex
from pathlib import Path

import click

from qualification.cli import options
from qualification.cli.run import run_and_tell
from qualification.engine import run as runner
from qualification.scaffold.command import interpreter_of, plan_of
from qualification.training.config import MAX_UPDATES


def _words(arguments: str, option: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--python", metavar="EXE", help="The subject's interpreter. Default: the command's.")
@click.option("--updates", type=click.IntRange(1, MAX_UPDATES), metavar="N", help="Updates to watch. Default: 12.")
@click.option("--resume", metavar="ARGS", help="The arguments that, added to the command, make it resume.")
@click.option(
    "--same", multiple=True, metavar="ARGS", help="Arguments that must not change the training. May be repeated."
)
@click.option("--against", metavar="EXE", help="Another interpreter, on which the command must train the same.")
@click.option(
    "--miniature", is_flag=True, help="Make each Transformers model small and random, and an RL stack's recipe small."
)
@click.option(
    "--stand-in/--no-stand-in",
    default=None,
    help="Answer on the CPU for CUDA and the libraries that need it. Default: if the command stops for want of them.",
)
@click.option(
    "--allow", multiple=True, metavar="HOST[:PORT]", help="A place that the command may reach. May be repeated."
)
@click.option(
    "--require",
    multiple=True,
    metavar="CHECK",
    help="A check that must run, such as resume or sampler. May be repeated.",
)
@click.option("--need-not-repeat", is_flag=True, help="Accept that two runs of the command differ.")
@click.option("--cold", is_flag=True, help="Start every run from nothing.")
@click.option("--timeout", type=click.IntRange(1), metavar="SECONDS", help="For each run of the command. Default: 600.")
@click.option("--deadline", type=click.IntRange(1), metavar="SECONDS", help="For all runs together. Default: none.")
@click.option("--out", type=options.PATH, metavar="DIR", help="The bundle's folder. Default: evidence/<time>-training.")
@click.option("--work", type=options.PATH, metavar="DIR", help="Where checkpoints and caches go. Default: $TMPDIR.")
@options.jobs
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@options.sign
@options.as_json
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def check(
    python: str | None,
    updates: int | None,
    resume: str | None,
    same: tuple[str, ...],
    against: str | None,
    miniature: bool,
    stand_in: bool | None,
    allow: tuple[str, ...],
    require: tuple[str, ...],
    need_not_repeat: bool,
    cold: bool,
    timeout: int | None,
    deadline: int | None,
    out: Path | None,
    work: Path | None,
    jobs: int | None,
    strict: bool,
    sign: Path | None,
    as_json: bool,
    command: tuple[str, ...],
) -> int:
    """Watch a training command that nobody changed: qualify check -- python train.py

    Give --resume "" for a command that resumes by itself.
    """
    resuming = None if resume is None else _words(resume, "--resume")
    twins = [_words(arguments, "--same") for arguments in same]
    required = [name.strip() for names in require for name in names.split(",")]
    keys = {"updates": updates, "miniature": miniature, "timeout": timeout, "allow": allow, "require": required}
    keys["deadline"] = deadline
    plan = plan_of(command, python, resuming, twins, against, not need_not_repeat, stand_in, **keys)
    python, jobs = python or interpreter_of(command), jobs or options.default_jobs()
    request = runner.Options(
        ["training"], None, python, out, work, jobs, cold, strict=strict, sign=sign, plan_text=plan
    )
    return run_and_tell(runner.prepare(request), as_json)
