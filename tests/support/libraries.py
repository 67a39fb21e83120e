"""The stand-ins for libraries, in the test's own process."""

import contextlib

import pytest

from qualification.probes.observer.events import Broken, NeedsGpu
from support.in_process import Broke, observing


class Ended(BaseException):
    """Where a real process would write the event that this holds, and wait to be ended."""


def _end(why=None):
    raise Broke(why.what) if isinstance(why, Broken) else Ended(why)


@contextlib.contextmanager
def standing_in(folder, **settings):
    with observing(folder, stand_in=True, **settings) as watched:
        watched.observer.journal.park = _end
        yield watched


def ending_of(call):
    with pytest.raises(Ended) as ended:
        call()
    return ended.value.args[0]


def refusal_of(call):
    why = ending_of(call)
    assert isinstance(why, NeedsGpu), why
    return why.what
