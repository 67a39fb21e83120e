"""The rules of the `data` stage."""

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, INCOMPLETE, WARN

SCHEMA = Rule(
    "data.schema",
    (FAIL, WARN),
    "Rows are not JSON objects, or lack a question, an answer or a required key.",
    "Mend or drop those rows.",
    why="A loader crashes when it reaches such a row, which may be hours into the run, or it trains on an empty "
    "question or grades against no answer.",
)
PLACEHOLDER = Rule(
    "data.placeholder",
    (FAIL,),
    "Rows still hold a placeholder instead of their question.",
    "Run `qualify data prep`.",
    why="The model is asked the placeholder and graded against the real question's answer, so these rollouts cost "
    "compute and can only reward a guess.",
)
DUPLICATE = Rule(
    "data.duplicate",
    (WARN,),
    "Rows of one split have the same question.",
    "Drop them, unless the repeats are meant.",
    why="A repeated question weighs more than the others, in what the model learns or in the score that you report.",
)
CONFLICTING_ANSWERS = Rule(
    "data.conflicting-answers",
    (WARN,),
    "Rows have the same question and different answers.",
    "Find out which answer is right.",
    why="Unless the answers mean the same, one of them is wrong. The same reply is then rewarded in one row and "
    "penalised in the other.",
)
OVERLAP = Rule(
    "data.overlap",
    (FAIL,),
    "Validation questions are also trained on.",
    "Remove them from one of the splits.",
    why="The validation score then rises with memorisation, so you overrate the model and may choose the checkpoint "
    "that overfits most.",
)
NEAR_OVERLAP = Rule(
    "data.near-overlap",
    (WARN,),
    "Validation questions have nearly the wording of training questions.",
    "Read the pairs; this is a suspicion, and the numbers may differ.",
    why="A reworded copy of a training question can be answered from memory, and raises the validation score as an "
    "exact copy does.",
)
MANIFEST = Rule(
    "data.manifest",
    (FAIL, WARN),
    "A file is not the one that its manifest describes. It warns if the manifest cannot be read.",
    "Prepare the data again.",
    why="A file that was cut short, edited or made from another revision still loads. You would train on other data "
    "than your records say.",
)
EMPTY = Rule(
    "data.empty",
    (INCOMPLETE,),
    "A file has no rows.",
    "Check its path and the step that wrote it.",
    why="An empty split gives a run with nothing to train on, or a validation score of nothing. It also overlaps with "
    "no other split, so that check could not fail.",
)
NO_QUESTIONS = Rule(
    "data.no-questions",
    (INCOMPLETE,),
    "No row has a question under a known key.",
    "Set `question_key`.",
    why="Duplicates and leaks into validation are found by comparing questions, so none could have been found.",
)
