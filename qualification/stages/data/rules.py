"""The rules of the `data` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, WARN

SCHEMA = Rule(
    "data.schema",
    (FAIL, WARN),
    "Rows are not JSON objects, or lack a question, an answer or a required key.",
    "Mend or drop those rows.",
)
PLACEHOLDER = Rule(
    "data.placeholder", (FAIL,), "Rows still hold a placeholder instead of their question.", "Run `qualify data prep`."
)
DUPLICATE = Rule(
    "data.duplicate", (WARN,), "Rows of one split have the same question.", "Drop them, unless the repeats are meant."
)
CONFLICTING_ANSWERS = Rule(
    "data.conflicting-answers",
    (WARN,),
    "Rows have the same question and different answers.",
    "Find out which answer is right.",
)
OVERLAP = Rule(
    "data.overlap", (FAIL,), "Validation questions are also trained on.", "Remove them from one of the splits."
)
NEAR_OVERLAP = Rule(
    "data.near-overlap",
    (WARN,),
    "Validation questions have nearly the wording of training questions.",
    "Read the pairs; this is a suspicion, and the numbers may differ.",
)
MANIFEST = Rule(
    "data.manifest",
    (FAIL, WARN),
    "A file is not the one that its manifest describes. It warns if the manifest cannot be read.",
    "Prepare the data again.",
)
EMPTY = Rule("data.empty", (INCOMPLETE,), "A file has no rows.", "Check its path and the step that wrote it.")
NO_QUESTIONS = Rule(
    "data.no-questions", (INCOMPLETE,), "No row has a question under a known key.", "Set `question_key`."
)
