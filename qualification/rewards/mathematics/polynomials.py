"""Exact values of trees: literals, and polynomials over the rationals. All work is counted against a fixed budget."""

from __future__ import annotations

from fractions import Fraction

from qualification.rewards.mathematics.extraction import Unreadable
from qualification.rewards.mathematics.syntax import Negative, Node, Numeral, Product, Rational, Sum, Variable

MAX_BITS, MAX_DEGREE, MAX_WORK = 8_192, 64, 20_000

Monomial = tuple[tuple[str, int], ...]
Polynomial = dict[Monomial, Rational]
"""No coefficient is zero."""


class WrongForm(ValueError):
    """The text is in the grammar, and is not written as the question asks."""


def _bits(value: Rational) -> int:
    if (size := max(value.numerator.bit_length(), value.denominator.bit_length())) > MAX_BITS:
        raise Unreadable("a number is too large")
    return size


def divided(value: Rational, divisor: Rational) -> Rational:
    if not divisor:
        raise Unreadable("division by zero")
    _bits(result := Fraction(value, divisor))
    return result


def literal(node: Node) -> Rational | None:
    """The value of a tree that has only numerals, signs and division."""
    if isinstance(node, Numeral):
        return node.value
    if isinstance(node, Negative):
        return None if (inner := literal(node.of)) is None else -inner
    if not isinstance(node, Product) or len(node.above) > 1 or (value := literal(node.above[0])) is None:
        return None
    for part in node.below:
        if (divisor := literal(part)) is None:
            return None
        value = divided(value, divisor)
    return value


def whole_exponent(node: Node, lowest: int = 0) -> int:
    if (exponent := literal(node)) is None or exponent.denominator != 1 or exponent < lowest:
        raise WrongForm("an exponent is not a whole number")
    if exponent > MAX_DEGREE:
        raise Unreadable("an exponent is too large")
    return int(exponent)


class _Expansion:
    def __init__(self) -> None:
        self.work = 0

    def add(self, total: Polynomial, monomial: Monomial, coefficient: Rational) -> None:
        value = total.pop(monomial, 0) + coefficient
        self.work += 1 + len(monomial) // 4 + (_bits(value) // 512) ** 2
        if self.work > MAX_WORK:
            raise Unreadable("it takes too much work to expand")
        if value:
            total[monomial] = value

    def times(self, first: Polynomial, second: Polynomial) -> Polynomial:
        result: Polynomial = {}
        for one, a in first.items():
            for other, b in second.items():
                degrees = dict(one)
                for name, degree in other:
                    degrees[name] = degrees.get(name, 0) + degree
                    if degrees[name] > MAX_DEGREE:
                        raise Unreadable("a degree is too high")
                self.add(result, tuple(sorted(degrees.items())), a * b)
        return result

    def of(self, node: Node) -> Polynomial:
        if isinstance(node, Numeral):
            return {(): node.value} if node.value else {}
        if isinstance(node, Variable):
            return {((node.name, 1),): 1}
        if isinstance(node, Negative | Sum):
            total: Polynomial = {}
            for term in node.terms if isinstance(node, Sum) else [node.of]:
                for monomial, coefficient in self.of(term).items():
                    self.add(total, monomial, coefficient if isinstance(node, Sum) else -coefficient)
            return total
        if isinstance(node, Product):
            factors = [*map(self.of, node.above)]
            for divisor in map(literal, node.below):
                if divisor is None:
                    raise WrongForm("it divides by something that is not a literal")
                factors.append({(): divided(1, divisor)})
        elif isinstance(node.base, Variable) and (degree := whole_exponent(node.exponent)):
            return {((node.base.name, degree),): 1}
        else:
            factors = [self.of(node.base)] * whole_exponent(node.exponent)
        result: Polynomial = factors[0] if factors else {(): 1}
        for factor in factors[1:]:
            result = self.times(result, factor)
        return result


def expand(node: Node) -> Polynomial:
    return _Expansion().of(node)
