"""Hugging Face's math-verify, called as its documentation shows."""

from math_verify import parse, verify


def score(response: str, row: dict) -> float:
    return float(verify(parse(f"${row['answer']}$"), parse(response)))
