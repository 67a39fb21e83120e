"""The rules of the `sources` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, PASS

CHANGED = Rule(
    "sources.changed",
    (FAIL,),
    "Files differ from their pin.",
    "If that is intended, run `qualify pin` and commit the result.",
    why="A patch to a vendored trainer or kernel changes no version number. Earlier evidence would be taken to cover "
    "code that it never ran.",
)
MISSING = Rule(
    "sources.missing",
    (FAIL,),
    "Pinned files are gone.",
    "If that is intended, run `qualify pin` and commit the result.",
    why="A run that needs one of them fails late, or imports a module of the same name from somewhere else.",
)
ADDED = Rule(
    "sources.added",
    (FAIL,),
    "The tree has files that were not pinned.",
    "If that is intended, run `qualify pin` and commit the result.",
    why="A new file can hide a module or be loaded as a plugin, so the tree can behave differently though no pinned "
    "file changed.",
)
NOT_IMPORTABLE = Rule(
    "sources.not-importable",
    (FAIL,),
    "The pinned module does not import.",
    "Read the error and its log.",
    why="A run that needs the module fails in the same way, and its files could not be found to compare them with the "
    "pin.",
)
OTHER_COMMIT = Rule(
    "sources.other-commit",
    (PASS,),
    "The files are the pinned ones, though the commit is not.",
    "Run `qualify pin` to record the commit.",
    why="The code is the same, but someone who looks up the pin's commit finds another than the one that is checked "
    "out.",
)
