"""The runs of the resume check, as values. A run's name is that of its arm, and then that of its phase."""

from qualification.core.chains import Chain, arm_name
from qualification.resume.contract import Contract
from qualification.resume.records import CONTINUOUS, CONTROL, UNSAVED, phase_name
from qualification.runs.run import FIRST_HASHES, OTHER_HASHES, Run


def arm_of(run: Run) -> str:
    return run.name.partition("/")[0]


def phase(contract: Contract, arm: str, stop: int, hash_seed: str, parent: Run | None = None, variant: str = "") -> Run:
    name = phase_name(parent.stop if parent else 0, stop, variant)
    return contract.run(f"{arm}/{name}", stop, hash_seed, parent)


def continuous(contract: Contract) -> Run:
    return phase(contract, CONTINUOUS, contract.updates, FIRST_HASHES)


def control(contract: Contract) -> Run:
    return phase(contract, CONTROL, contract.updates, OTHER_HASHES)


def unsaved(contract: Contract) -> Run:
    """It saves only at its end."""
    last = contract.updates
    return contract.run(f"{UNSAVED}/{phase_name(0, last)}", last, OTHER_HASHES, save_every=last)


def split(contract: Contract, chain: Chain) -> list[Run]:
    """Each is the parent of the next. The hash seeds alternate, so that none has that of its checkpoint's writer."""
    runs: list[Run] = []
    for stop in (*chain, contract.updates):
        hash_seed = FIRST_HASHES if len(runs) % 2 else OTHER_HASHES
        runs.append(phase(contract, arm_name(chain), stop, hash_seed, runs[-1] if runs else None))
    return runs


def variant(contract: Contract, run: Run, name: str, stop: int | None = None) -> Run:
    """The same run under another name, or one that stops sooner."""
    return phase(contract, arm_of(run), stop or run.stop, run.hash_seed, run.parent, name)
