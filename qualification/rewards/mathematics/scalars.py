"""Answers that are no expression: numbers, letters, truth values, times of day, numerals in a base, and lists."""

from __future__ import annotations

import math
import re

from qualification.rewards.mathematics import syntax
from qualification.rewards.mathematics.extraction import Unreadable
from qualification.rewards.mathematics.polynomials import WrongForm, divided
from qualification.rewards.mathematics.syntax import Negative, Node, Numeral, Product, Rational

MAX_ITEMS, MAX_DIGITS = 64, 256

_WRAPPED = re.compile(r"\\(?:text|mathrm)\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_INTEGER = re.compile(r"-?\d{1,160}", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+", re.ASCII)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)
_TRUTHS = dict.fromkeys(("true", "yes", "истина", "да", "верно"), True) | dict.fromkeys(
    ("false", "no", "ложь", "нет", "неверно"), False
)
_CLOCK = re.compile(r"([0-9]{1,2}):([0-5][0-9])\s*(?:([ap])\.?m|(утра|ночи|вечера|дня))?")
_BASE = re.compile(r"(?:\bbase|\bоснован\w*)\s*([0-9]{1,9})", re.IGNORECASE)
_CHOICE = re.compile(r"(?<![A-Za-z])\([A-Za-z]\)")
_BRACKETS = (("\\{", "\\}"), ("(", ")"), ("[", "]"), ("{", "}"))
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


def unwrapped(text: str) -> str:
    return wrapper[1].strip() if (wrapper := _WRAPPED.fullmatch(text)) else text


def _signed(node: Node) -> tuple[int, Node]:
    return (-1, node.of) if isinstance(node, Negative) else (1, node)


def _shows_division(question: str, above: int, below: int, asks_to_divide: bool) -> bool:
    between = r"(?![0-9]|\.[0-9]).*?(?<![0-9.])" if asks_to_divide else r"[\s)]*/[-\s(]*"
    return bool(re.search(rf"(?<![0-9.]){above}{between}{below}(?![0-9]|\.[0-9])", question))


def number(text: str, question: str = "", asks_to_divide: bool = False) -> Rational:
    """One numeral, or one fraction of two integers: in lowest terms, if the question itself has that division."""
    text = unwrapped(text)
    if _INTEGER.fullmatch(text):
        return int(text)
    if text.endswith("%"):
        return divided(
            number(
                text.rstrip("%").removesuffix("\\").strip()
                if text.count("%") == 1 and "/" not in text and "frac" not in text
                else ""
            ),
            100,
        )
    if _THOUSANDS.fullmatch(text):
        raise Unreadable("the comma may mark thousands or decimals")
    tree = syntax.parse(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    if syntax.variables(tree):
        raise Unreadable("a letter is not a number")
    sign, tree = _signed(tree)
    if isinstance(tree, Numeral):
        return sign * tree.value
    if isinstance(tree, Product) and len(tree.above) == len(tree.below) == 1:
        (upper_sign, above), (lower_sign, below) = _signed(tree.above[0]), _signed(tree.below[0])
        if isinstance(above, Numeral) and isinstance(below, Numeral) and above.whole and below.whole:
            value, parts = divided(sign * upper_sign * lower_sign * above.value, below.value), (
                int(above.value),
                int(below.value),
            )
            lowest = math.gcd(*parts) == 1 and parts[1] > 1 and lower_sign > 0 and max(sign, upper_sign) > 0
            if lowest or not _shows_division(question, *parts, asks_to_divide):
                return value
    raise WrongForm("it is not worked out")


def choice(text: str, question: str) -> str | Rational:
    """A letter or a number. Letters that label choices, as in `(a)`, may be in either case."""
    text = unwrapped(text)
    if len(text) == 1 and text.isascii() and text.isalpha():
        return text.lower() if _CHOICE.search(question) else text
    return number(text)


def boolean(text: str) -> bool:
    if (word := unwrapped(text).rstrip(". ").lower()) not in _TRUTHS:
        raise Unreadable("not a word for true or false")
    return _TRUTHS[word]


def clock(text: str) -> int:
    """The minute of the day."""
    if not (match := _CLOCK.fullmatch(_WRAPPED.sub(r"\1", text).replace("~", " ").strip().lower().removesuffix("."))):
        raise Unreadable("not a time of day")
    hour, suffix = int(match[1]), match[3] or match[4]
    if not (1 <= hour <= 12 if suffix else hour <= 23):
        raise Unreadable("no such hour")
    later = suffix in ("p", "вечера", "дня") or (suffix == "ночи" and 9 <= hour <= 11)
    return 60 * (hour % 12 + 12 * later if suffix else hour) + int(match[2])


def in_base(text: str, question: str) -> int:
    base = int((_BASE.findall(question) or [0])[-1])
    if not 2 <= base <= 36:
        raise Unreadable("the question names no base from 2 to 36")
    text = unwrapped(text)
    if not text.isascii() or len(text) > MAX_DIGITS or not re.fullmatch(rf"[-+]?[{_DIGITS[:base]}]+", text.lower()):
        raise Unreadable(f"not a numeral in base {base}")
    return int(text, base)


def _split(text: str) -> list[str] | None:
    """At the top level. None if a bracket closes that did not open."""
    found, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return None
        if character in ",;" and not depth:
            found.append("")
        else:
            found[-1] += character
    return [item.strip() for item in found]


def items(text: str) -> list[str]:
    inner = next((text[len(a) : -len(b)] for a, b in _BRACKETS if text.startswith(a) and text.endswith(b)), text)
    found = _split(inner) or _split(text) or [""]
    if len(found) > MAX_ITEMS or not all(found):
        raise Unreadable(f"not a list of at most {MAX_ITEMS} items")
    return found
