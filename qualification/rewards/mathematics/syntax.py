"""The grammar of answers, as a tree that keeps how they were written.

By hand, because form is graded too, and SymPy's parsers evaluate as they go, through `eval` and without bounds.
"""

from __future__ import annotations

import re
from fractions import Fraction
from typing import NamedTuple

from qualification.rewards.mathematics.extraction import Unreadable

MAX_TOKENS, MAX_NESTING, MAX_NUMERAL, MAX_SCIENTIFIC = 512, 32, 160, 512

Rational = int | Fraction


class Numeral(NamedTuple):
    value: Rational
    whole: bool
    """Written as digits alone."""


class Variable(NamedTuple):
    name: str


class Negative(NamedTuple):
    of: Node


class Sum(NamedTuple):
    terms: list[Node]


class Product(NamedTuple):
    above: list[Node]
    below: list[Node]


class Power(NamedTuple):
    base: Node
    exponent: Node


Node = Numeral | Variable | Negative | Sum | Product | Power

HALF = Numeral(Fraction(1, 2), False)
_SYMBOLS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u00b7": "*", "\u00f7": "/", "\u00a0": " "})
_COMMANDS = {"cdot": "*", "times": "*", "div": "/", "left": "", "right": "", "dfrac": "\\frac", "tfrac": "\\frac"}
_COMMAND = re.compile(rf"\\(?:({'|'.join(_COMMANDS)})(?![A-Za-z]{{2}})|[,!; ])")
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|sqrt(?=\s*\()|\\frac|\\sqrt|\*\*|\S", re.ASCII)
_CLOSERS = {"(": ")", "{": "}"}
_ENDS_A_PRODUCT = ("", "+", "-", ")", "}")


def normalised(text: str) -> str:
    if not text.isascii():
        text = text.translate(_SYMBOLS)
    if "\\" in text:
        text = _COMMAND.sub(lambda match: _COMMANDS.get(match[1], " "), text)
    return text.replace("{,}", ",").replace("^", "**").strip()


def tokens_of(text: str) -> list[str]:
    return _TOKEN.findall(text)


def _numeral(token: str) -> Numeral:
    exponent = token.lower().partition("e")[2]
    if len(token) > MAX_NUMERAL or abs(int(exponent or 0)) > MAX_SCIENTIFIC:
        raise Unreadable("a numeral is too long or too large")
    digits = token.removesuffix(".")
    return Numeral(int(digits), True) if digits.isdigit() else Numeral(Fraction(token), False)


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.rest = ["", *reversed(tokens)]

    def take(self, wanted: str) -> bool:
        if found := self.rest[-1] == wanted:
            self.rest.pop()
        return found

    def sum(self, depth: int) -> Node:
        terms = [self.product(depth)]
        while self.rest[-1] in ("+", "-"):
            terms.append(Negative(self.product(depth)) if self.rest.pop() == "-" else self.product(depth))
        return terms[0] if len(terms) == 1 else Sum(terms)

    def product(self, depth: int) -> Node:
        above, below = [self.signed(depth)], []
        while self.rest[-1] not in _ENDS_A_PRODUCT:
            if self.take("/"):
                below.append(self.signed(depth))
            else:
                self.take("*")
                above.append(self.signed(depth))
        return above[0] if len(above) == 1 and not below else Product(above, below)

    def signed(self, depth: int) -> Node:
        if depth > MAX_NESTING:
            raise Unreadable("nested too deeply")
        if self.rest[-1] in ("+", "-"):
            return Negative(self.signed(depth + 1)) if self.rest.pop() == "-" else self.signed(depth + 1)
        base = self.atom(depth)
        return Power(base, self.signed(depth + 1)) if self.take("**") else base

    def group(self, opener: str, depth: int) -> Node:
        if not self.take(opener):
            raise Unreadable(f"expected {opener}")
        inner = self.sum(depth + 1)
        if not self.take(_CLOSERS[opener]):
            raise Unreadable(f"expected {_CLOSERS[opener]}")
        return inner

    def atom(self, depth: int) -> Node:
        if (token := self.rest[-1]) in _CLOSERS:
            return self.group(token, depth)
        if not token or not token.isascii():
            raise Unreadable("expected a number, a letter or a bracket")
        self.rest.pop()
        if token == "\\frac":
            return Product([self.group("{", depth)], [self.group("{", depth)])
        if token in ("sqrt", "\\sqrt"):
            return Power(self.group("(" if token == "sqrt" else "{", depth), HALF)
        if token.isalpha():
            return Variable(token)
        if token[-1].isdigit() or token[0].isdigit():
            return _numeral(token)
        raise Unreadable(f"{token!r} is not in the grammar")


def parse(text: str) -> Node:
    """Of a normalised text."""
    if len(tokens := tokens_of(text)) > MAX_TOKENS:
        raise Unreadable("too many tokens")
    tree = (parser := _Parser(tokens)).sum(0)
    if parser.rest != [""]:
        raise Unreadable("a bracket closes nothing")
    return tree


def children(node: Node) -> list[Node]:
    if isinstance(node, Numeral | Variable):
        return []
    if isinstance(node, Sum):
        return node.terms
    if isinstance(node, Product):
        return [*node.above, *node.below]
    return list(node)


def variables(node: Node) -> set[str]:
    return {node.name} if isinstance(node, Variable) else set().union(*map(variables, children(node)))
