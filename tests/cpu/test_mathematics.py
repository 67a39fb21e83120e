"""The mathematics grader, against worked cases and against SymPy."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from qualification.rewards.mathematics import InvalidReference, grade, score
from qualification.rewards.mathematics.catalog import KINDS, MODULES
from support.project import ROOT

ROWS = [json.loads(line) for line in (ROOT / "examples/mathematics/rows.ndjson").read_text().splitlines()]
NUMBER, EXPRESSION = ("algebra__linear_1d", "Solve it."), ("polynomials__add", "Add them.")
FACTORS, EXPANDED = ("algebra__polynomial_roots", "Factor it."), ("polynomials__expand", "Expand it.")
SURD, CLOCK = ("arithmetic__simplify_surd", "Simplify."), ("measurement__time", "When?")
# A question, its reference, and what is accepted and what is not, each parted by ` | `.
RULES = [
    (
        NUMBER,
        "1/2",
        r"0.5 | 2/4 | 0,5 | 50% | 50\% | \frac{1}{2} | \dfrac {1}{2} | .5 | 5e-1 | \text{0.5} | 1 ÷ 2 | 0{,}5 | 1/2.",
        r"1-1/2 | x=1/2 | 0.50001 | \frac12 | 1/2/1 | 0.5/1 | 1/0 | x | 2^-1 | --0.5 | 50%% | " "\uff10.5",
    ),
    (NUMBER, "-3/2", "\u22121.5 | -(3/2) | (-3)/2 | 3/(-2) | -\\frac{3}{2}", r"-1 1/2 | -1\frac{1}{2} | 3/2"),
    (NUMBER, "1.234", "1.234 | 1234/1000", "1,234"),
    (NUMBER, "0.125", "0,125", "0.1250000000000000000001"),
    (NUMBER, "1e-20", "0.00000000000000000001", "2e-20 | 0"),
    (
        ("arithmetic__div", "Divide -6 by 4."),
        "-3/2",
        r"-3/2 | -1.5 | -9/6 | $-1.5$. | \text{-\frac{3}{2}}",
        r"-600/4% | -6/4 | (-6)/4 | -\frac{6}{4}",
    ),
    (("arithmetic__div", "Divide 3 by -4."), "-3/4", "-3/4", "3/(-4)"),
    (("arithmetic__mixed", "What is (-21)/105?"), "-1/5", "-2/10", "(-21)/105 | -21/105"),
    (
        ("algebra__polynomial_roots", "Solve it."),
        "-1, 1",
        r"{1; -1} | \{-1, 1\} | (1), (-1) | [1,-1.0]",
        "-1, 1, 1 | 1 | -1, 1, | 2, 1",
    ),
    (("comparison__sort", "Sort a, 2."), "a, 2", "[a, 2.0] | a;2", "2, a | A, 2 | a"),
    (("comparison__closest", "Let f(x) = 2. Is b nearest?"), "b", r"b | \text{b} | b.", "(b) | B | 2"),
    (("comparison__closest", "Nearest?  (a) 1  (b) 2"), "b", "B", "a | 2"),
    (("numbers__is_prime", "Is it?"), "Истина", "Yes. | да | TRUE | Верно", "1 | неверно | yes or no"),
    (CLOCK, "1:05 PM", r"13:05 | 01:05 p.m. | 1:05 дня | 1:05\text{ PM}", "1:05 | 13:05 PM | 1:5 PM"),
    (CLOCK, "23:00", "11:00 ночи | 11:00 вечера", "11:00 утра | 24:00"),
    (CLOCK, "12:30 AM", "0:30 | 12:30 ночи | 12:30 утра", "12:30"),
    (("numbers__base_conversion", "Convert 12 (base 8) to base 16."), "a", "0A | +a", "0xa | a_16 | 10 | -a"),
    (
        EXPRESSION,
        "x**2 - 1",
        r"(x-1)(x+1) | -1 + x^{2} | \left(x-1\right)\cdot(x+1) | 2/2x^2-1 | -x^2+2x^2-1",
        "(x^3-x)/x | x^2-1+y-y | X^2-1 | (-x)^2+1 | x^2=1",
    ),
    (FACTORS, "2*(x-1)**2", "(2x-2)(x-1) | 2(1-x)^2 | (4x-4)(x-1)/2", "2(x^2-2x+1) | (x+x-2)(x-1) | 2x^2-4x+2"),
    (("algebra__polynomial_roots", "Factor -2*x + 4."), "-2*(x - 2)", "2(2-x)", "-2*x + 4"),
    (EXPANDED, "6*x", r"6x + 0 | x*6 | \frac{12}{2}x", "3x+3x | 2*3*x | 6(x+0)"),
    (("polynomials__collect", "Collect the terms in 0*x + x**2."), "x**2", "x^2", "x*x | 0*x + x**2"),
    (
        SURD,
        "sqrt(2)/2",
        r"0.5\sqrt{2} | \frac{\sqrt{2}}{2} | 2^{1/2}/2",
        r"1/sqrt(2) | sqrt(8)/4 | sqrt(1/2) | \sqrt[3]{2}",
    ),
    (
        ("polynomials__simplify_power", "Simplify."),
        "x**(-1/2)",
        r"1/\sqrt{x} | x^{-0.5} | 1/x^(1/2)",
        "x/x^{3/2} | y^{-0.5} | x^-1/2",
    ),
]


@pytest.mark.parametrize(("asked", "reference", "accepted", "rejected"), RULES)
def test_the_rules_of_each_kind(asked, reference, accepted, rejected):
    rewards = {answer: grade(*asked, reference, answer).reward for answer in f"{accepted} | {rejected}".split(" | ")}
    assert rewards == dict.fromkeys(accepted.split(" | "), 1) | dict.fromkeys(rejected.split(" | "), 0)


@pytest.mark.parametrize(
    ("response", "status"),
    [
        (r"\boxed{3}, or rather \fbox {7}", "correct"),
        ("<think>\\boxed{3}</think>\nFINAL ANSWER: $7$", "correct"),
        ("so \\boxed{3}</think>Ответ: \\(7\\)\r\n\r\n", "correct"),
        ("```\n7\n```", "correct"),
        ("7\n8", "incorrect"),
        ("3 + 4", "incorrect"),
        (r"\boxed{7} \boxed{7", "parse_error"),
        ("<think>7", "parse_error"),
        ("<think>7</think>", "parse_error"),
        ("</think></think>7", "parse_error"),
        ("It is 7", "parse_error"),
        ("n", "parse_error"),
        (" " * 70_000 + "7", "parse_error"),
        (None, "parse_error"),
    ],
)
def test_extraction_and_statuses(response, status):
    assert grade(*NUMBER, "7", response).status == status


@pytest.mark.parametrize(
    "answer",
    [
        "x^99",
        "(x+y+1)^64*(x-y)^64",
        "((9^64)^64)^64",
        "1e999",
        "9" * 200,
        "(" * 40 + "x" + ")" * 40,
        "x+" * 300 + "x",
        "-" * 400 + "x",
        "x/0",
        "__import__('os')",
    ],
)
def test_what_is_past_a_limit_is_refused(answer):
    assert grade(*EXPRESSION, "x + y", answer).status == "parse_error"


def test_an_invalid_reference_is_never_a_zero():
    for asked, reference in (
        (NUMBER, "seven"),
        (SURD, "sqrt(8)"),
        (EXPANDED, "x + x"),
        (("numbers__base_conversion", "?"), "1"),
    ):
        assert (grade(*asked, reference, reference).status, grade(*asked, reference, "").reward) == (
            "invalid_reference",
            None,
        )
        with pytest.raises(InvalidReference):
            score("", {"module": asked[0], "question": asked[1], "answer": reference})


def test_the_catalogue():
    extrapolated = [name for name, module in MODULES.items() if "extrapolate" in module.modes]
    assert (len(MODULES), len(extrapolated), sum("train" in module.modes for module in MODULES.values())) == (
        70,
        15,
        56,
    )
    assert {kind for module in MODULES.values() for kind in module.kinds} == set(KINDS) and len(KINDS) == 12


def test_every_kind_in_both_languages_on_any_thread_and_no_echo():
    with ThreadPoolExecutor(4) as pool:
        grades = list(pool.map(lambda row: grade(row["module"], row["question"], row["answer"], row["answer"]), ROWS))
    assert len({(row["language"], own.kind) for row, own in zip(ROWS, grades, strict=True) if own.reward}) == 24
    assert all(own.reward for own in grades) and not any(score(row["question"], row) for row in ROWS)


X, Y = sympy.symbols("x y")
FRACTIONS = st.fractions(-9, 9, max_denominator=6)
TEXTS = st.recursive(
    st.sampled_from(["x", "y", "0", "2", "7", "0.25", "(-3)"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner),
        st.builds("(-{})**{}".format, inner, st.integers(0, 2)),
        st.builds("({})/{}".format, inner, st.integers(1, 5)),
    ),
    max_leaves=7,
)


@settings(max_examples=200)
@given(TEXTS, TEXTS)
def test_expressions_are_equal_exactly_when_sympy_says_so(first, second):
    values = [sympy.expand(sympy.sympify(text, rational=True)) for text in (first, second)]
    reference = f"{values[0]} + 0*x*y"
    assert grade(*EXPRESSION, reference, first).reward == 1
    assert grade(*EXPRESSION, reference, second).reward == (values[0] == values[1])
    assert grade(*EXPANDED, str(values[0]), sympy.latex(values[0])).reward == 1


@given(st.lists(FRACTIONS, min_size=2, max_size=4), FRACTIONS.filter(bool))
def test_sympys_factors_are_accepted_and_its_expansion_is_not(roots, scale):
    product = sympy.expand(sympy.Rational(scale) * sympy.prod(X - sympy.Rational(root) for root in roots))
    reference = str(sympy.factor(product))
    assert grade(*FACTORS, reference, sympy.latex(sympy.factor(product))).reward == 1
    assert grade(*FACTORS, reference, str(product)).reward == (not any(roots))


@given(st.lists(st.tuples(FRACTIONS, st.integers(1, 200)), min_size=1, max_size=3))
def test_sympys_surds_are_accepted_and_a_near_one_is_not(terms):
    value = sum(sympy.Rational(scale) * sympy.sqrt(radicand) for scale, radicand in terms)
    assert grade(*SURD, str(value), sympy.latex(value)).reward == 1
    assert grade(*SURD, str(value), str(value + sympy.Rational(1, 10**12))).reward == 0


PIECES = [
    *"0123456789xye+-*/^(){}[],;.:%$ \n\\",
    "sqrt(",
    "\\frac{",
    "\\sqrt{",
    "\\boxed{",
    "\\text{",
    "<think>",
    "</think>",
    "PM",
    "²",
    "\ud800",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join) | st.text(max_size=20))
def test_no_text_raises_as_an_answer_or_as_a_reference(text):
    for row in ROWS[: len(ROWS) // 2]:
        assert grade(row["module"], row["question"], row["answer"], text).reward in (0, 1)
        assert grade(row["module"], row["question"], text, text).reward in (1, None)


@pytest.mark.parametrize(("answer", "reward"), [("\\text{-6}", 1), ("\\text{6}", 0), ("\\text{-2*3}", 0)])
def test_a_constant_derivative_may_be_wrapped_like_a_number(answer, reward):
    assert grade("calculus__differentiate", "Differentiate -6*x.", "-6", answer).reward == reward
