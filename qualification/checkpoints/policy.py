"""The one policy of `diff` and the resume check: which keys are compared, as what, and how exactly.

Every key is compared bit for bit, unless the plan, a known layout or the value itself says otherwise. No name does.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from qualification.checkpoints.gaps import Gap
from qualification.checkpoints.groups import Role, classify
from qualification.checkpoints.layouts import STAMP, Layout
from qualification.checkpoints.summary import Summary
from qualification.io import globs

IGNORED = "ignored"
Values = Mapping[str, Summary]

_HEADER = re.compile(r"(?:^|\.safetensors/)__metadata__/")
# A writer's name, a date with a time of day, what time.time() gives, or a UUID. No training state is spelt so.
_STAMP_VALUE = re.compile(
    r'"(?:pt|np|tf|flax|mlx|\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*|\w{3} \w{3} +\d+ [\d:]{8} \d{4}|(?:1[6-9]|2[01])\d{8}\.\d{3,}'
    r'|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"'
)


class Tolerance(msgspec.Struct, frozen=True):
    abs: float = 0.0
    rel: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.abs < math.inf and 0 <= self.rel < 1):
            raise ValueError("a tolerance needs a finite `abs` of at least 0, and a `rel` from 0 to below 1")

    def allows(self, gap: Gap | None) -> bool:
        if not gap or gap.absolute is None or gap.relative is None:
            return False
        return gap.absolute <= self.abs or gap.relative <= self.rel

    def __str__(self) -> str:
        return " or ".join(
            f"{name} {size:g}" for name, size in (("absolute", self.abs), ("relative", self.rel)) if size
        )


@dataclass
class Policy:
    layouts: Sequence[Layout]
    ignore: Sequence[str] = ()
    assigned: Mapping[str, Sequence[str]] = field(default_factory=dict)
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    _classified: dict[tuple[str, ...], dict[str, Role]] = field(default_factory=dict, init=False)

    def roles(self, values: Values) -> dict[str, Role]:
        if (keys := tuple(values)) not in self._classified:
            self._classified[keys] = {k: self.planned(k) or role for k, role in classify(values, self.layouts).items()}
        return self._classified[keys]

    def planned(self, key: str) -> Role | None:
        if not (self.ignore or self.assigned):
            return None
        if globs.first_covering(key, self.ignore):
            return Role(IGNORED, "plan")
        return next(
            (Role(g, "plan") for g, patterns in self.assigned.items() if globs.first_covering(key, patterns)), None
        )

    def between(self, first: Values, second: Values) -> dict[str, Role]:
        """Of every key on either side."""
        roles = self.roles({**first, **second}).copy()
        for key in (
            key for key, role in roles.items() if "__metadata__" in key and not role.basis and _HEADER.search(key)
        ):
            if all(_STAMP_VALUE.fullmatch(side[key].value) for side in (first, second) if key in side):
                roles[key] = Role(STAMP, "structure")
        return roles

    def tolerates(self, group: str, gap: Gap | None) -> bool:
        tolerance = self.tolerances.get(group)
        return bool(tolerance and tolerance.allows(gap))
