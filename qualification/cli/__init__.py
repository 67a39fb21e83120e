"""The command line: the only code that prints or exits. Commands import what they need when they run."""

import errno
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from qualification import __version__
from qualification.cli import attest, compare, data, diff, drill, init, mathematics, pin, proof, publish, run, verify
from qualification.cli.options import INCOMPLETE, USAGE


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="qualify", message="%(prog)s %(version)s")
def qualify() -> None:
    """Is this commit, in this environment, fit to train?

    Exit codes: 0 pass, 1 fail, 2 bad usage or input, 3 incomplete, 4 evidence does not verify.
    """


for command in (run.run, verify.verify, diff.diff, init.init, pin.pin, publish.publish, compare.compare, attest.attest):
    qualify.add_command(command)
for command in (drill.drill, data.data, mathematics.mathematics, proof.proof):
    qualify.add_command(command)


def _interrupt(number: int, frame: object) -> NoReturn:
    # Only the first signal interrupts, so that the clean-up which it starts can finish.
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def _explain(error: BaseException) -> tuple[str, int]:
    from qualification.io.errors import InputError, PlanError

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
        from qualification.io.text import printable

        message, status = _explain(error)
        if "--json" in arguments:
            print(json.dumps({"error": message, **({"verdict": "incomplete"} if status == INCOMPLETE else {})}))
        if isinstance(error, click.ClickException):
            error.show()
        else:
            print(f"qualify: {printable(message)}", file=sys.stderr)
        sys.exit(status)
