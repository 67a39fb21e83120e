"""An exact, typed reward for the Mathematics Dataset, in English and Russian. docs/mathematics.md has the rules."""

from qualification.rewards.mathematics.grading import Grade, InvalidReference, grade, score

__all__ = ["Grade", "InvalidReference", "grade", "score"]
