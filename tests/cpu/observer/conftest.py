import itertools

import pytest

from support.in_process import observing


@pytest.fixture
def observe(tmp_path):
    """`with observe(**settings) as watched:` observes what the block does."""
    numbers = itertools.count()
    return lambda **settings: observing(tmp_path / f"events-{next(numbers)}", **settings)
