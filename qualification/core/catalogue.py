"""Every finding comes from a rule, which is declared once, with its meaning and next step."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from qualification.core.findings import FAIL, PASS, Finding, Verdict


@dataclasses.dataclass(frozen=True)
class Rule:
    id: str
    """`*.name` is a rule that any stage may give, under its own name."""
    verdicts: tuple[Verdict, ...]
    """The usual one first."""
    meaning: str
    advice: str
    cuts_short: bool = False
    """A failure of this kind keeps other checks from running, unless its finding says otherwise."""
    why: str = ""
    """What it costs the user if this goes unnoticed."""

    def __call__(
        self, where: str, message: str, verdict: Verdict | None = None, hint: str = "", **more: Any
    ) -> Finding:
        assert verdict in (None, *self.verdicts), f"{self.id} is not declared to be {verdict}"
        verdict = verdict or self.verdicts[0]
        more.setdefault("cuts_short", self.cuts_short and verdict is FAIL)
        return Finding(
            self.id, verdict, "", where, message, hint=hint or ("" if verdict is PASS else self.advice), **more
        )

    def of(self, stage: str) -> "Rule":
        return dataclasses.replace(self, id=self.id.replace("*", stage))


def declared_in(source: object) -> tuple[Rule, ...]:
    """Those of a module, or those that a function lists."""
    if callable(source) and not isinstance(source, type):
        return tuple(source())
    return tuple(value for value in vars(source).values() if isinstance(value, Rule))


def find(rules: Iterable[Rule], identity: str) -> Rule | None:
    stage = identity.partition(".")[0]
    return next((rule.of(stage) for rule in rules if rule.of(stage).id == identity), None)
