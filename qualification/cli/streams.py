"""Signals and standard streams, which must not change a verdict."""

import contextlib
import io
import signal
import sys
from typing import Any, NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Unread(io.FileIO):
    """A reader that has had enough, such as `head`, is no reason to end differently."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def ignore_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(number: int, frame: object) -> NoReturn:
    ignore_signals()  # Only the first signal interrupts, so that the clean-up which it starts can finish.
    raise KeyboardInterrupt


def accept_signals() -> None:
    """One that came while qualify was starting interrupts now."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def set_up() -> None:
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # Leave nohup its effect.
            signal.signal(number, _interrupt)
    for name in ("stdout", "stderr"):
        with contextlib.suppress(AttributeError, OSError):  # It is closed, or not a file.
            old = getattr(sys, name)
            buffer = io.BufferedWriter(_Unread(old.fileno(), "w", closefd=False))
            old.flush()
            setattr(sys, name, io.TextIOWrapper(buffer, old.encoding, "backslashreplace", line_buffering=True))
