"""Progress, on stderr: live on a terminal, and plain lines anywhere else."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress as bars
from rich.console import Console
from rich.markup import escape

from qualification.cli.wrapping import inert, wrapped
from qualification.core.session import Advance
from qualification.engine.collect import Progress
from qualification.io.text import printable


def _how_far(advance: Advance) -> str:
    text, left = f"{advance.done} of about {advance.total} runs", advance.seconds_left
    if not left:
        return text
    return f"{text}, {f'{left / 60:.0f} min' if left >= 100 else f'{max(left, 1):.0f} s'} left"


class Lines:
    def __init__(self) -> None:
        self._started: dict[str, float] = {}
        self._last = ""
        self._told: dict[str, int] = {}

    def started(self, label: str) -> None:
        self._started[label] = time.monotonic()
        self.write(f"{label}: started")

    def doing(self, label: str, detail: str, lasting: bool) -> None:
        """A log has no use for what is overwritten a moment later."""
        if lasting and detail != self._last:
            self._last = detail
            self.write(f"{label}: {detail}")

    def advanced(self, label: str, advance: Advance) -> None:
        if advance.seconds_left and self._told.get(label) != advance.done:
            self._told[label] = advance.done
            self.write(f"{label}: {_how_far(advance)}")

    def finished(self, label: str) -> None:
        self.write(f"{label}: collected in {time.monotonic() - self._started[label]:.1f} s")

    @staticmethod
    def write(line: str) -> None:
        with contextlib.suppress(OSError):  # A closed terminal must not end the run.
            sys.stderr.write("\n  | ".join(wrapped(inert(printable(line)), 4)) + "\n")


class Live:
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._tasks: dict[str, bars.TaskID] = {}

    def started(self, label: str) -> None:
        self._tasks[label] = self._display.add_task(printable(label), total=None, detail="", how_far="")

    def doing(self, label: str, detail: str, lasting: bool) -> None:
        self._display.update(self._tasks[label], detail=printable(detail))
        if lasting:
            self._display.console.print(printable(f"{label}: {detail}"), markup=False, highlight=False, emoji=False)

    def advanced(self, label: str, advance: Advance) -> None:
        # A task that has once been complete stays so, and more runs may yet be asked for.
        completed = min(advance.done, advance.total - 0.01)
        self._display.update(self._tasks[label], completed=completed, total=advance.total, how_far=_how_far(advance))

    def finished(self, label: str) -> None:
        self._display.update(self._tasks[label], completed=1, total=1, detail="", how_far="")


def _is_live() -> bool:
    return sys.stderr.isatty() and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"


@contextlib.contextmanager
def progress() -> Iterator[Progress]:
    if not _is_live():
        yield Lines()
        return
    columns = (
        bars.SpinnerColumn(finished_text="·"),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=16),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[how_far]}", markup=False),
        bars.TextColumn("{task.fields[detail]}", style="dim", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        yield Live(display)


@contextlib.contextmanager
def counter() -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of a label, how much is done, and the total."""
    if not _is_live():
        told: dict[str, int] = {}

        def line(label: str, done: int, total: int) -> None:
            if told.get(label) != (quarter := 4 * done // max(total, 1)) and quarter:
                told[label] = quarter
                Lines.write(f"{label}: {min(100 * done // max(total, 1), 100)}%")

        yield line
        return
    with bars.Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = functools.cache(lambda label: display.add_task(escape(printable(label))))
        yield lambda label, done, total: display.update(task(label), completed=done, total=total)
