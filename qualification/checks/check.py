"""What one check of a run has to say."""

from collections.abc import Sequence
from dataclasses import dataclass

from qualification.core.findings import Finding


@dataclass(frozen=True)
class Result:
    covered: str = ""
    """Empty if it did not run."""
    findings: Sequence[Finding] = ()
    not_shown: Sequence[str] = ()
    """Each with what would enable it. These may be published, so they hold no text of the subject's."""


def skipped(reason: str) -> Result:
    return Result(not_shown=[reason])
