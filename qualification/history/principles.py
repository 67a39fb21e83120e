"""What the run of first principles records of each update. It holds counts and weights, and no token."""

import msgspec

from qualification.history.records import Process, Update
from qualification.history.sketches import values_of


class Targets(msgspec.Struct, frozen=True):
    """How the targets of one pass stand to the ids that the model was given."""

    read: int
    own: int
    """Those that are the token at their own position."""
    followed: int
    """Those whose position has a token after it."""
    next: int
    followed_twice: int
    second: int
    """Those that are the token after the next."""
    crossed: int
    """Those that would be the next token if rows and positions changed places."""
    rows: int
    """The rows with enough targets to tell whose they are."""
    own_rows: int
    other_rows: int
    """Those whose targets are all the next tokens of another row."""
    by_input: bool
    """Each target follows from the token at its position."""
    padding: int
    """The positions of padding that are trained towards more padding."""
    is_masked: bool
    """The model's mask or its table says what is padding. Otherwise that is a run of one token at a row's edge."""
    runs: list[int]
    """For each row that has some, how many of those positions."""
    in_text: bool
    """The token that pads is also found within a text."""


class Reach(msgspec.Struct, frozen=True):
    """The shares of one score's gradient that fall on the embedded tokens before and after its position."""

    earlier: float
    later: float
    later_without_codes: float
    """The same, with every vector that sums up a whole row held fixed."""
    to_next: bool
    """The score is trained towards the next token. Otherwise it is trained towards its own."""


class Prediction(msgspec.Struct, frozen=True):
    """An output that is trained as scores over classes or tokens."""

    count: int
    """The rows or tokens that have a target."""
    rows: int
    are_tokens: bool
    is_hard: bool
    """The loss is a cross entropy with one target each. Only then do the weights and the loss hold."""
    weights: tuple[float, float, float]
    """The least, the median and the most that one of them counts in the loss that was back-propagated."""
    loss: float
    chance: float
    """The loss of a model that knows nothing."""
    targets: Targets | None = None
    reaches: list[Reach] = []


class Term(msgspec.Struct, frozen=True):
    """A place in the loss's graph where many values become one."""

    is_mean: bool
    is_error: bool
    """It measures a distance to fixed targets."""
    chance: float
    weight: float
    rows: int


class MicroBatch(msgspec.Struct, frozen=True):
    """One backward pass."""

    site: str
    """A digest of the program's lines that started it."""
    adds: bool
    """It adds to the gradient as the pass before left it."""
    loss: float
    terms: list[Term]
    predictions: list[Prediction]


class Weighed(msgspec.Struct):
    """One update."""

    micro_batches: list[MicroBatch] = []
    summed: dict[int, str] = {}
    """A sketch of one parameter's gradient after the last backward pass."""
    steps_model: bool = False
    """The step moves the model whose output went into the loss, and not only what feeds it."""
    climb: float | None = None
    """The cosine between the step and the gradient."""
    factor: float = 0.0
    """What the gradient was multiplied by between then and any clipping. Zero if that is not known."""


def _factor(summed: dict[int, str], update: Update) -> float:
    for number, sketch in summed.items():
        before, after = values_of(sketch), values_of(update.gradient.get(number, ("", ""))[1])
        if any(before) and len(before) == len(after):
            factor = sum(a * b for a, b in zip(before, after, strict=True)) / sum(a * a for a in before)
            rest = sum((b - factor * a) ** 2 for a, b in zip(before, after, strict=True))
            return factor if rest <= 1e-3 * sum(b * b for b in after) else 0.0
    return 0.0


def of_process(rank: Process) -> list[Weighed]:
    found = []
    for update in rank.updates:
        weighed = msgspec.convert(update.more, Weighed, str_keys=True)
        weighed.factor = _factor(weighed.summed, update)
        found.append(weighed)
    return found
