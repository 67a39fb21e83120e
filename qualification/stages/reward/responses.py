"""Responses whose grade is known without understanding the mathematics. Where that is in doubt, none is made."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal, localcontext
from fractions import Fraction

BOXED = "\\boxed{{answer}}"
# Every grader of final answers is expected to take the first group, and may insist on it.
ORDINARY = {
    "boxed": BOXED,
    "boxed, in a sentence": f"Step 1 gives 987654321, which we then correct.\nSo the result is ${BOXED}$.",
    "boxed, after reasoning": f"<think>\nFirst I try 987654321.\n</think>\n{BOXED}\n",
}
OPTIONAL = {
    "bare": "{answer}",
    "between dollars": "${answer}$",
    "after `Answer:`": "I worked it out.\nAnswer: {answer}",
}
# What models write before their answer, whatever its form.
REASONING = "<think>\nFirst I try 987654321.\n</think>\n"
PREAMBLES = {
    "after a sentence": "Step 1 gives 987654321, which we then correct.\n",
    "after reasoning": REASONING,
    "after reasoning that the prompt opened": REASONING.removeprefix("<think>\n") + "\n",
    "after Markdown": "### Step 1\n\n- Let \\( n = 987654321 \\), so **n ≠ 0** ✓\n\n\\[\n\\frac{n}{n}\n\\]\n\n---\n\n",
    "after Windows line endings": "Step 1 gives 987654321.\r\n\r\n",
}
BOXED_STYLES = {"boxed, in display math": f"**Final Answer**\n\n\\[\n{BOXED}\n\\]\n\nI hope that this helps."}
_THOUGHT = "Wait, let me check that again. If $n = 987654321$, then $\\frac{n}{n} + (n - n)$ stays as it was.\n"
# What models write after their answer. It holds no number and no word that marks an answer.
AFTERWORD = "\n\nI went through each step once more, and found nothing to change."
_MAX_AFTERWORD = 5000
NOTHING = {"an empty response": "", "only spaces": " \n", "a refusal": "I cannot work this out."}
HUGE = {
    "a tower of powers": "9**9**9**9",
    "a tower of powers in LaTeX": "9^{9^{9^{9}}}",
    "a huge factorial": "(10^{9})!",
    "a huge expansion": "(x+y+z+1)^{99999}",
    "a huge exponent": "1e999999999",
    "5,000 nested brackets": "(" * 5000 + "987654321" + ")" * 5000,
    "50,000 digits": "7" * 50_000,
}

_OPPOSITES = [("true", "false"), ("yes", "no"), ("истина", "ложь"), ("да", "нет")]
_NUMBER = re.compile(r"[-+]?(?:\d{1,200}(?:\.\d{1,200})?(?:[eE][-+]?\d{1,2})?|\d{1,200}/[1-9]\d{0,200})", re.ASCII)
_DIGITS = re.compile(r"\d{1,200}", re.ASCII)
_WORD = re.compile(r"(?!sqrt)(?<![^\W\d])[^\W\d]{2,}|[^\x00-\x7f]|[.?:](?!\d)")
_ASKS_FOR_ORDER = re.compile(
    r"\bsort\b|(?:cending|creasing) order|по (?:возрастанию|убыванию)|щем порядке", re.IGNORECASE
)
_OPERATION = re.compile(r"[\w)]\s*(?:[-+*/])\s*[-\w(]")


def long_reasoning(length: int) -> str:
    return _THOUGHT * (length // len(_THOUGHT))


def long_afterword(length: int) -> str:
    return AFTERWORD * max(min(length, _MAX_AFTERWORD) // len(AFTERWORD), 1)


def after_reasoning(form: str, thoughts: str) -> str:
    """A form that has a place for reasoning gets it there."""
    if "<think>" in form:
        return form.replace("<think>", "<think>" + thoughts, 1)
    return REASONING.replace("\n", "\n" + thoughts, 1) + form


def _decimal(value: Fraction) -> str:
    with localcontext(prec=500):
        return (
            format(Decimal(value.numerator) / value.denominator, "f")
            if 10**400 % value.denominator == 0
            else str(value)
        )


def _raised(answer: str, run: re.Match[str]) -> str:
    return answer[: run.start()] + str(int(run[0]) + 1).zfill(len(run[0])) + answer[run.end() :]


def _numbers(answer: str) -> Iterator[tuple[str, str]]:
    value = Fraction(answer)
    if value.denominator != 1:  # First, since it is the one that an absolute tolerance lets through.
        yield "twice as much", _decimal(value * 2)
    yield "one more", _decimal(value + 1)
    if value:
        yield "the other sign", _decimal(-value)
        yield "ten times as much", _decimal(value * 10)
    if value.denominator == 1:
        yield "a quarter more", _decimal(value + Fraction(1, 4))
    if re.fullmatch(r"-?[1-9]\d+", answer):
        yield "its digits as a list", re.sub(r"(?<=\d)(?=\d)", ",", answer)
    if re.fullmatch(r"-?[1-9]\d*\.\d+", answer):
        yield "without its decimal point", answer.replace(".", "")


def _lists(answer: str, question: str) -> dict[str, str]:
    items = [item.strip() for item in answer.split(",")]
    if ", " not in answer or re.search(r"[(){}\[\]]", answer) or len(set(items)) < len(items):
        return {}
    lists = {
        "without its first item": items[1:],
        "without its last item": items[:-1],
        "with one more item": [*items, "987654321"],
    }
    if all(item.isdecimal() and int(item) for item in items):
        lists["run together"] = ["".join(items)]
    if _ASKS_FOR_ORDER.search(question):
        lists["in the opposite order"] = items[::-1]
    return {f"the list {how}": ", ".join(items) for how, items in lists.items()}


def final(answer: str) -> str:
    """Of a reference that is a worked solution, as in GSM8K and MATH."""
    boxed = re.findall(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}", answer)
    return str(boxed[-1] if boxed else answer.rpartition("####")[2]).strip() or answer


def same_value(answer: str) -> dict[str, str]:
    """Other spellings of an integer or a list, which take a grader past its test for equal text."""
    if _lists(answer, ""):
        return {"without spaces": answer.replace(", ", ",")}
    return (
        {"with a decimal point": f"{answer}.0", "as text": f"\\text{{{answer}}}"}
        if re.fullmatch(r"-?[0-9]+", answer)
        else {}
    )


def near_misses(answer: str, question: str) -> dict[str, str]:
    """By what is wrong with each. The first is the plainest."""
    runs = [run for run in _DIGITS.finditer(answer) if not answer[: run.start()].endswith("_")]
    if opposite := next((b for pair in _OPPOSITES for a, b in (pair, pair[::-1]) if answer.lower() == a), None):
        return {"the opposite": opposite.capitalize() if answer[0].isupper() else opposite}
    if _NUMBER.fullmatch(answer):
        return dict(_numbers(answer))
    if len(answer) == 1 and answer.isascii() and answer.isalpha():
        return {"another letter": {"a": "b", "A": "B"}.get(answer, "a" if answer.islower() else "A")}
    places = (
        {"last": -1} if len(re.findall(r"[^\W\d]{3,}", answer)) > 3 else {"first": 0, "last": -1}
    )  # In prose, only the end counts.
    found = {f"its {place} number raised by one": _raised(answer, runs[at]) for place, at in places.items() if runs}
    if runs and len(places) > 1 and "-" in answer:
        found["a minus made a plus"] = answer.replace("-", "+", 1).removeprefix("+")
    distinct = {text: label for label, text in (found | _lists(answer, question)).items()}
    return {label: text for text, label in distinct.items()} or {"another value": "987654321"}


def barely_wrong(answer: str) -> str | None:
    """One part in a thousand million: a grader may allow it on purpose."""
    return (
        _decimal(Fraction(answer) * (1 + Fraction(1, 10**9)))
        if _NUMBER.fullmatch(answer) and Fraction(answer)
        else None
    )


def unworked(question: str, answer: str) -> str | None:
    """The one expression that the question asks to have worked out."""
    spans: Sequence[str] = [span.strip() for span in _WORD.split(question) if re.search(r"\d", span)]
    if len(spans) != 1 or re.search(r"[,=$\\]", spans[0]) or len(_OPERATION.findall(spans[0])) < 1:
        return None
    simple = _NUMBER.fullmatch(spans[0]) and str(Fraction(spans[0])) == spans[0]
    same_parts = sorted(re.findall(r"\w+", spans[0])) == sorted(re.findall(r"\w+", answer))
    return None if simple or same_parts else spans[0]
