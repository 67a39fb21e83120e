"""Says what the sandbox enforced, and what it withheld."""

from collections.abc import Iterator

from qualification.checks.check import Result
from qualification.checks.layout import CONTINUOUS, SETUP_FILE, Setup
from qualification.core.findings import Finding
from qualification.core.folder import Folder
from qualification.history import stored
from qualification.io.messages import count, some
from qualification.probes.sandbox.policy import CONNECT, SIGNAL, WRITE
from qualification.runs import shield
from qualification.runs.shield import NO_SANDBOX_FILE, Shield
from qualification.training import rules

FILES, NETWORK = "files untouched", "network closed"


def missing(entry: Folder) -> Finding | None:
    if not entry.has(NO_SANDBOX_FILE):
        return None
    return rules.NO_SANDBOX("", "no sandbox could be set up on this host", actual=entry.text(NO_SANDBOX_FILE))


def _records(folder: Folder) -> Iterator[Shield]:
    """Of all the runs. Those that resume are one folder deeper."""
    for name in folder.children():
        for run in (folder / name, *(folder / name / child for child in (folder / name).children())):
            if record := shield.read(run):
                yield record


def check(folder: Folder) -> dict[str, Result]:
    setup, first = folder.read(SETUP_FILE, Setup), shield.read(folder / CONTINUOUS)
    if first and not first.enforced:
        return {FILES: Result(not_shown=["That your files and hosts were spared: the plan turned the sandbox off."])}
    refusals = [refusal for record in _records(folder) for refusal in record.refusals]

    def targets(kind: str) -> list[str]:
        return list(dict.fromkeys(refusal.target for refusal in refusals if refusal.kind == kind))

    files = ["writes went to private layers" if setup.layered else "each run worked in a copy of the project"]
    if setup.hidden:
        files.append(f"an earlier run's {some(setup.hidden, 2)} hidden")
    if targets(WRITE):
        files.append(f"refused a write to {some(targets(WRITE))}")
    if targets(SIGNAL):
        files.append(f"kept its signals from {count(len(targets(SIGNAL)), 'other program')}")
    withheld = list(dict.fromkeys([*targets(CONNECT), *stored.read(folder / CONTINUOUS).withheld]))
    if not first:  # The network was open when this bundle was made.
        return {FILES: Result("; ".join([*files, f"withheld {some(withheld)}"] if withheld else files))}

    network = ["it could reach only its own processes, and read from the Hugging Face Hub"]
    if first.allow:
        network.append(f"opened {some(first.allow)}")
    if withheld:
        network.append(f"withheld {some(withheld, 5)}")
    unseen = [] if first.supervised else ["What the sandbox refused: this kernel does not let qualify see it."]
    return {FILES: Result("; ".join(files)), NETWORK: Result("; ".join(network), not_shown=unseen)}
