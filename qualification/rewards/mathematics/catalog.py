"""The 70 modules, and the kind of answer that each question asks for. It never depends on the answer."""

from __future__ import annotations

import re
from dataclasses import dataclass

KINDS = (
    *("number", "roots", "ordered", "selection", "boolean", "clock"),
    *("base", "expression", "factors", "expanded", "surd", "power"),
)
MODES = {
    "train": ("train-easy", "train-medium", "train-hard"),
    "interpolate": ("interpolate",),
    "extrapolate": ("extrapolate",),
}
LANGUAGES = ("en", "ru")

# `+` also names the module's composed form, and `*` marks one that is only for extrapolation.
_TABLE = {
    "algebra": {
        "number": "linear_1d+ linear_2d+ sequence_next_term",
        "roots factors": "polynomial_roots+ polynomial_roots_big*",
        "expression": "sequence_nth_term",
    },
    "arithmetic": {
        "number": "add_or_sub add_or_sub_big* add_sub_multiple add_sub_multiple_longer* div div_big* mixed mixed_longer*"
        " mul mul_big* mul_div_multiple mul_div_multiple_longer* nearest_integer_root",
        "base": "add_or_sub_in_base",
        "surd": "simplify_surd",
    },
    "calculus": {"expression": "differentiate+"},
    "comparison": {
        "selection": "closest+ closest_more* kth_biggest+ kth_biggest_more*",
        "boolean selection": "pair+",
        "ordered": "sort+ sort_more*",
    },
    "measurement": {"number": "conversion", "clock number": "time"},
    "numbers": {
        "number": "div_remainder+ gcd+ lcm+ place_value+ place_value_big* round_number+ round_number_big*",
        "boolean": "is_factor+ is_prime+",
        "roots": "list_prime_factors+",
        "base": "base_conversion",
    },
    "polynomials": {
        "expression": "add compose",
        "number": "coefficient_named evaluate+",
        "expanded": "collect expand",
        "power": "simplify_power",
    },
    "probability": {
        "number": "swr_p_level_set swr_p_level_set_more_samples* swr_p_sequence swr_p_sequence_more_samples*"
    },
}
# Where a module has two kinds, the wording that asks for its second.
_ASKS_FOR = {
    "factors": re.compile(r"(?:^\s*|[.!?]\s+)(?:factor(?:i[sz]e)?|разложите на множители)\b", re.IGNORECASE),
    "selection": re.compile(
        r"(?:which is (?:bigger|greater|smaller)|(?:что|какое значение) (?:больше|меньше))\s*:", re.IGNORECASE
    ),
    "number": re.compile(r"how many minutes|сколько минут", re.IGNORECASE),
}


@dataclass(frozen=True)
class Module:
    kinds: tuple[str, ...]
    modes: tuple[str, ...]


def _modules() -> dict[str, Module]:
    found = {}
    for domain, by_kind in _TABLE.items():
        for kinds, names in by_kind.items():
            for name in names.split():
                modes = ("extrapolate",) if name.endswith("*") else tuple(MODES)[: 2 + (name == "conversion")]
                for suffix in ("", "_composed")[: 1 + name.endswith("+")]:
                    found[f"{domain}__{name.rstrip('+*')}{suffix}"] = Module(tuple(kinds.split()), modes)
    return dict(sorted(found.items()))


MODULES = _modules()


def kind_of(module: str, question: str) -> str:
    usual, *other = MODULES[module].kinds
    return other[0] if other and _ASKS_FOR[other[0]].search(question) else usual
