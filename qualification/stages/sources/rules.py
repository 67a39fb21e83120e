"""The rules of the `sources` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, PASS

CHANGED = Rule(
    "sources.changed",
    (FAIL,),
    "Files differ from their pin.",
    "If that is intended, run `qualify pin` and commit the result.",
)
MISSING = Rule(
    "sources.missing",
    (FAIL,),
    "Pinned files are gone.",
    "If that is intended, run `qualify pin` and commit the result.",
)
ADDED = Rule(
    "sources.added",
    (FAIL,),
    "The tree has files that were not pinned.",
    "If that is intended, run `qualify pin` and commit the result.",
)
NOT_IMPORTABLE = Rule(
    "sources.not-importable", (FAIL,), "The pinned module does not import.", "Read the error and its log."
)
OTHER_COMMIT = Rule(
    "sources.other-commit",
    (PASS,),
    "The files are the pinned ones, though the commit is not.",
    "Run `qualify pin` to record the commit.",
)
