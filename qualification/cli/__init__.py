"""The command line: the only code that prints or exits. Each command is the function of a module of its name."""

import errno
import importlib
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from qualification import __version__
from qualification.cli.options import INCOMPLETE, USAGE
from qualification.io.messages import InputError, PlanError
from qualification.io.text import printable

COMMANDS = "run verify explain diff init pin publish compare attest drill data math proof"


class _Lazy(click.Group):
    """Imports only the command that was asked for, since start-up is much of a quick command's time."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS.split()

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"{__name__}.{name}"), name) if name in COMMANDS.split() else None


@click.group(cls=_Lazy, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="qualify", message="%(prog)s %(version)s")
def qualify() -> None:
    """Is this commit, in this environment, fit to train?

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 incomplete, 4 evidence does not verify.
    """


def _interrupt(number: int, frame: object) -> NoReturn:
    # Only the first signal interrupts, so that the clean-up which it starts can finish.
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return "interrupted; nothing unfinished was sealed", INCOMPLETE
    if isinstance(error, click.ClickException):
        return error.format_message(), USAGE
    if isinstance(error, PlanError | InputError):
        return str(error), USAGE
    if isinstance(error, ConnectionError) and not error.errno:  # A judge's outage.
        return str(error), INCOMPLETE
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        message = ": ".join(map(str, filter(None, [error.filename, error.strerror or error])))
        return (f"{message}; nothing unfinished was sealed", INCOMPLETE) if full else (message, USAGE)
    if os.environ.get("QUALIFY_DEBUG"):
        raise error
    return f"internal error ({type(error).__name__}: {error}); set QUALIFY_DEBUG=1 for the traceback", INCOMPLETE


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = sys.argv[1:] if arguments is None else arguments
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # Leave nohup its effect.
            signal.signal(number, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(errors="backslashreplace")
    try:
        sys.exit(qualify.main(arguments, "qualify", standalone_mode=False) or 0)
    except (Exception, KeyboardInterrupt) as error:
        message, status = _explain(error)
        if "--json" in arguments:
            print(json.dumps({"error": message, **({"verdict": "incomplete"} if status == INCOMPLETE else {})}))
        if isinstance(error, click.ClickException):
            error.show()
        else:
            print(f"qualify: {printable(message)}", file=sys.stderr)
        sys.exit(status)
