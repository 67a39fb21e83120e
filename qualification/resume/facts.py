"""The facts of a resume check, and the section that reports draw from them."""

import math
from collections.abc import Iterator, Mapping

import msgspec

from qualification.core.facts import OBJECTIVE, UPDATES, Entries, Fact
from qualification.core.findings import Facts
from qualification.core.sections import Section
from qualification.frameworks import FRAMEWORKS
from qualification.history.trace import Update
from qualification.resume import traced
from qualification.resume.compare import Comparison
from qualification.resume.config import GROUPS
from qualification.resume.records import Arm

Curves = dict[str, dict[str, float]]
"""By metric and update."""


class SplitFacts(msgspec.Struct, frozen=True):
    after: list[int]
    exact: bool
    grid: dict[str, dict[str, str]]
    curves: Curves


START, BACKEND = Fact("start", str), Fact("backend", str)
SEEN, NOT_SEEN = (Fact(name, list[str], by_rules=True) for name in ("seen", "not_seen"))
NAMED, LAYOUTS = (Fact(name, list[str]) for name in ("named", "layouts"))
BRANCHES, CURVES, SPLITS = Fact("branches", dict[str, int]), Fact("curves", Curves), Fact("splits", list[SplitFacts])
PUBLIC = (OBJECTIVE, BACKEND, START, UPDATES, SEEN, NOT_SEEN)


def grid(comparison: Comparison) -> dict[str, dict[str, str]]:
    """By group and update: equal, tolerated or differs. A cell that is absent was not compared."""
    cells: dict[str, dict[str, str]] = {}
    for group in (*GROUPS, "other", "logs"):
        for update, groups in sorted(comparison.compared.items()):
            found = [d for d in comparison.differences if d.update == update and d.group == group]
            if update and (found or group in groups):
                state = "equal" if not found else "tolerated" if all(d.tolerated for d in found) else "differs"
                cells.setdefault(group, {})[str(update)] = state
    return cells


def curves(arm: Arm) -> Curves:
    """From the trace or else from a log that the checkpoint holds."""
    points = [
        (name, update.update, value)
        for update in traced.events(arm, Update)
        for name, value in (("loss", update.loss), ("reward", update.mean_reward), ("grad_norm", update.grad_norm))
    ]
    values = arm.snapshots[arm.phases[-1].stop].values
    points = points or [point for framework in FRAMEWORKS for point in framework.logged(values)]
    found: Curves = {}
    for name, update, value in points:
        if value is not None and math.isfinite(value):
            found.setdefault(name, {})[str(update)] = value
    return found


def of_splits(truth: Arm, comparisons: Mapping[Arm, Comparison]) -> Facts:
    splits = [SplitFacts(list(arm.chain), not c.decisive, grid(c), curves(arm)) for arm, c in comparisons.items()]
    return CURVES(curves(truth)) | SPLITS(splits)


def sections(entries: Entries) -> Iterator[Section]:
    for name, entry in entries.items():
        for split in (split for split in SPLITS.of(entry.facts) or () if not split.exact):
            charts = {
                metric.replace("_", " "): [("continuous", points), ("split", split.curves.get(metric, {}))]
                for metric, points in (CURVES.of(entry.facts) or {}).items()
            }
            legend = {"continuous": "● continuous", "split": "○ resumed"} if charts else {}
            title = f"Where {name} diverges, split after {' and '.join(map(str, split.after))}"
            yield Section(title, "A bar marks each resume.", legend, split.grid, split.after, charts)
