"""The written forms that some questions ask for. Each function gives a value to compare, or raises WrongForm."""

from __future__ import annotations

import math
from collections.abc import Iterator

from qualification.rewards.mathematics.polynomials import (
    Polynomial,
    WrongForm,
    divided,
    expand,
    literal,
    whole_exponent,
)
from qualification.rewards.mathematics.syntax import Negative, Node, Numeral, Power, Product, Rational, Sum, Variable

MAX_RADICAND = 10**15


def _terms(node: Node) -> Iterator[Node]:
    if isinstance(node, Sum):
        for term in node.terms:
            yield from _terms(term)
    if not isinstance(node, Sum):
        yield node


def _factors(node: Node, inverted: bool = False) -> Iterator[tuple[Node | None, bool]]:
    """Each with whether it is under the bar. None is a minus sign."""
    if isinstance(node, Negative):
        yield None, False
        yield from _factors(node.of, inverted)
    elif isinstance(node, Product):
        for parts, flipped in ((node.above, inverted), (node.below, not inverted)):
            for part in parts:
                yield from _factors(part, flipped)
    else:
        yield node, inverted


def _term(node: Node) -> tuple[Rational, list[Node]]:
    """Its coefficient, which must be worked out, and its other factors, none of them under the bar."""
    coefficient: Rational = 1
    others: list[Node] = []
    sides: list[bool] = []
    for factor, inverted in _factors(node):
        if factor is None:
            coefficient = -coefficient
        elif isinstance(factor, Numeral):
            coefficient = divided(coefficient, factor.value) if inverted else coefficient * factor.value
            if factor.value != 1:
                sides.append(inverted)
            if len(set(sides)) < len(sides):
                raise WrongForm("a coefficient is not worked out")
        elif inverted:
            raise WrongForm("only a number may be under the bar")
        else:
            others.append(factor)
    return coefficient, others


def expanded(node: Node) -> Polynomial:
    total: Polynomial = {}
    for coefficient, factors in map(_term, _terms(node)):
        degrees = {}
        for factor in factors:
            base, degree = (factor.base, whole_exponent(factor.exponent)) if isinstance(factor, Power) else (factor, 1)
            if not isinstance(base, Variable) or base.name in degrees:
                raise WrongForm("a term is not a monomial")
            degrees[base.name] = degree
        if coefficient and (monomial := tuple(sorted(item for item in degrees.items() if item[1]))) in total:
            raise WrongForm("like terms are not collected")
        if coefficient:
            total[monomial] = coefficient
    return total


def factored(node: Node) -> Polynomial:
    for factor, inverted in _factors(node):
        if factor is None or isinstance(factor, Numeral):
            continue
        base = factor.base if isinstance(factor, Power) and whole_exponent(factor.exponent, lowest=1) else factor
        degrees = [degree for monomial in expanded(base) for _, degree in monomial]
        if inverted or degrees != [1]:
            raise WrongForm("a factor is not linear in one variable")
    return expand(node)


def surd(node: Node) -> dict[int, Rational]:
    """By radicand, with 1 for the rational term. Equal to a reference's, its radicands are squarefree too."""
    total: dict[int, Rational] = {}
    for coefficient, factors in map(_term, _terms(node)):
        radicand = 1
        if factors:
            root = factors[0]
            if len(factors) > 1 or not isinstance(root, Power) or 2 * (literal(root.exponent) or 0) != 1:
                raise WrongForm("a term is not a number times one square root")
            if not isinstance(root.base, Numeral) or root.base.value.denominator != 1 or root.base.value < 2:
                raise WrongForm("a radicand is not a whole number above 1")
            radicand = int(root.base.value)
        if coefficient and radicand in total:
            raise WrongForm("like terms are not collected")
        if coefficient:
            total[radicand] = coefficient
    return total


def is_squarefree(number: int) -> bool:
    """Past the cube root, what is left has at most two prime factors."""
    if number > MAX_RADICAND:
        return False
    divisor = 2
    while divisor**3 <= number:
        if number % divisor == 0 and (number := number // divisor) % divisor == 0:
            return False
        divisor += 1
    return number == 1 or math.isqrt(number) ** 2 != number


def power(node: Node) -> tuple[str, Rational]:
    if isinstance(node, Product) and len(node.above) == len(node.below) == 1 and literal(node.above[0]) == 1:
        name, inverse = power(node.below[0])
        return name, -inverse
    if isinstance(node, Numeral) and node.value == 1:
        return "", 0
    base, exponent = (node.base, literal(node.exponent)) if isinstance(node, Power) else (node, 1)
    if not isinstance(base, Variable) or exponent is None:
        raise WrongForm("it is not one power of a variable")
    return (base.name if exponent else ""), exponent
