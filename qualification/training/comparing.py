"""Whether an entry's command trained alike in two bundles."""

from qualification.checks.layout import CONTINUOUS
from qualification.core.folder import Folder
from qualification.core.stage import Trained
from qualification.history import chain
from qualification.io.messages import count
from qualification.training.config import Config
from qualification.training.endings import ending


def trained(_: Config, first: Folder, second: Folder) -> Trained | None:
    one, other = (ending(folder, CONTINUOUS)[0] for folder in (first, second))
    if not (one.done and other.done):
        return None
    if len(one.ranks) != len(other.ranks):
        return Trained(f"it trains on {count(len(other.ranks), 'rank')}, not {len(one.ranks)}", 1, "ranks")
    if parting := chain.parting(list(chain.compare(one.ranks, other.ranks))):
        summary = f"{parting.cause}{parting.rank.label}; {parting.sizes.splitlines()[0]}"
        return Trained(summary, parting.update, parting.link)
    shorter = min(one, other, key=lambda run: run.done)
    if one.done != other.done and not shorter.stopped:
        return Trained(f"it does {count(other.done, 'update')}, not {one.done}", shorter.done + 1, "updates")
    return Trained(f"the same bit for bit for {count(shorter.done, 'update')}")
