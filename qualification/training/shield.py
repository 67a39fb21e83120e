"""Says what the sandbox enforced, and what it withheld."""

from qualification.checks.check import Result
from qualification.checks.layout import CONTINUOUS, SETUP_FILE, Setup
from qualification.core.folder import Folder
from qualification.history import stored
from qualification.io.messages import some


def check(folder: Folder) -> dict[str, Result]:
    setup, truth = folder.read(SETUP_FILE, Setup), stored.read(folder / CONTINUOUS)
    shield = "writes went to private layers" if setup.layered else "each run worked in a copy of the project"
    shield += f"; an earlier run's {some(setup.hidden, 2)} hidden" if setup.hidden else ""
    shield += f"; withheld {some(dict.fromkeys(truth.withheld))}" if truth.withheld else ""
    return {"files untouched": Result(shield)}
