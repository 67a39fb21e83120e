"""The command line: the only code that prints or exits. Each command is the function of a module of its name."""

import errno
import gc
import importlib
import json
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from qualification import __version__
from qualification.cli import streams
from qualification.cli.options import INCOMPLETE, INTERRUPTED, USAGE
from qualification.cli.wrapping import inert
from qualification.io.messages import InputError, PlanError
from qualification.io.text import printable

COMMANDS = {
    "check": "Watch a training command that nobody changed.",
    "run": "Collect, judge and seal.",
    "verify": "Check a bundle's seal and judge it again.",
    "explain": "Say what a rule means, why it matters and what to do.",
    "diff": "Compare two checkpoints by value.",
    "init": "Write a commented plan from what is in this folder.",
    "waive": "Add today's findings to the plan as waivers.",
    "pin": "Freeze the plan's source trees.",
    "publish": "Write a sealed public summary of private evidence.",
    "compare": "Say what changed between two bundles.",
    "attest": "Print a bundle's verdict as an in-toto statement.",
    "drill": "Plant known faults in the reference stack, and see them caught.",
    "data": "Prepare training data.",
    "math": "An exact reward for the Mathematics Dataset.",
    "proof": "A reward for written proofs, from judges.",
}


class _Lazy(click.Group):
    """Imports only the command that was asked for, since start-up is much of a quick command's time."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"{__name__}.{name}"), name) if name in COMMANDS else None


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="qualify", message="%(prog)s %(version)s")
def qualify() -> None:
    """Is this commit, in this environment, fit to train?

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 incomplete, 4 evidence does not verify.
    """
    streams.accept_signals()  # By now, click has imported the command.


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return INTERRUPTED, INCOMPLETE
    if isinstance(error, click.ClickException):
        return error.format_message(), USAGE
    if isinstance(error, PlanError | InputError):
        return str(error), USAGE
    if isinstance(error, ConnectionError) and not error.errno:  # A judge's outage.
        return str(error), INCOMPLETE
    if isinstance(error, MemoryError):
        return f"this machine ran out of memory {error}".strip(), INCOMPLETE
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        message = ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
        return (f"{message}; nothing unfinished was sealed", INCOMPLETE) if full else (message, USAGE)
    if os.environ.get("QUALIFY_DEBUG"):
        raise error
    return f"internal error ({type(error).__name__}: {error}); set QUALIFY_DEBUG=1 for the traceback", INCOMPLETE


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if arguments is None:
        arguments = sys.argv[1:]
    streams.set_up()
    # By default the collector walks every record that was parsed, again and again while more are parsed.
    gc.set_threshold(100_000)
    # A thread that hashes files waits this long after each read, whenever another is running Python code.
    sys.setswitchinterval(2e-4)
    try:
        sys.exit(qualify.main(arguments, "qualify", standalone_mode=False) or 0)
    except (Exception, KeyboardInterrupt) as error:
        message, status = _explain(error)
        if "--json" in arguments:
            print(json.dumps({"error": message, **({"verdict": "incomplete"} if status == INCOMPLETE else {})}))
        if isinstance(error, click.ClickException):
            error.show()
        else:
            print(f"qualify: {inert(printable(message))}".replace("\n", "\n  | "), file=sys.stderr)
        sys.exit(status)
