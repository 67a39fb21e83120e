"""What a process drew, and what a process trained on, as a bundle stores them: without tokens.

A place is a token's index in its sequence. A moment is an event's position in time among those of the whole run.
"""

from enum import StrEnum

import msgspec

from qualification.history.prefixes import Outline

DRAW_MEASURES = ("raw", "sharpness", "cut", "processing")


class Layout(msgspec.Struct, frozen=True):
    """What a model was told of a sequence besides its ids."""

    hidden: list[int] = []
    """The places that its mask hides."""
    first_position: int | None = None
    """What a table of learned positions was asked for its first token."""
    jumps: list[int] = []
    """The places whose position is not one more than that of the token before."""


class Reply(msgspec.Struct, frozen=True, array_like=True):
    """A prompt, and the tokens that were drawn after it."""

    tokens: Outline
    prompt: int
    """Its length."""
    measures: str
    """Packed, `DRAW_MEASURES` for each of the measured places: the token's log-probability under the model's own
    scores; one over the temperature; how much a cut such as top-k raised it; and how much anything else changed it.
    The last is NaN if the token was not drawn from those scores."""
    stop: int = 0
    """Its length up to the token after which the sampler stopped it, if that is known."""
    declared_stop: int = 0
    """Its length up to the first token that the model declares to be a stop id."""
    finished: int = 0
    """Its length, if it ends on a token that finishes replies."""
    ending: int = 0
    """Which of those tokens that is."""
    stream: int = 0
    """Equal among the replies whose first draws took the same random numbers. Zero if that is not known."""
    layout: Layout | None = None


class Rollout(msgspec.Struct, frozen=True):
    """Replies that were drawn side by side."""

    sampler: int
    """Which of the process's models drew them."""
    began: int
    ended: int
    precision: float
    replies: list[Reply]
    weights: int | None = None
    """Its place in `Process.sampler_weights`. None once the model is known to be one that is trained."""


class Mark(StrEnum):
    """What the gradient of the scores that predict a token says of it."""

    UNTRAINED = "."
    RAISED = "r"
    LOWERED = "l"
    TOUCHED = "t"
    """The gradient is largest at this token, as that of a bonus for entropy alone may be."""
    HIDDEN = "h"
    """There is a gradient, but the head is fused with the loss, so its token and its direction cannot be seen."""
    OTHER_RAISED = "R"
    OTHER_LOWERED = "L"
    """It trains another token than the one that stands there."""


class TrainedRow(msgspec.Struct, frozen=True, array_like=True):
    tokens: Outline
    marks: list[tuple[Mark, int]]
    """From place 0 on, each with the number of places in a row that have it."""
    logprobs: str
    """Packed, for the measured places that are not `UNTRAINED`."""
    layout: Layout | None = None
    """Up to its last trained token."""
    shown_padding: int = 0
    """The padding before it that the sampler's mask hid, and that the trainer's model is shown."""
    echoes: list[int] = []
    """The places at which a whole reply stands and is trained, whatever comes before it."""


class TrainedBatch(msgspec.Struct, frozen=True, omit_defaults=True):
    """One pass with gradients over rows of tokens, in a run in which some process had drawn tokens."""

    update: int
    began: int
    ended: int
    last_step: int
    """The moment of the latest step that changed this model."""
    vocabulary: int
    outputs: int
    """How many numbers the model's last layer gives for a token."""
    rows: list[TrainedRow] = []
    """Empty if the gradient of its scores was not seen."""
    samplers: list[int] = []
    """Those of the process's samplers that are this very model."""


class Slopes(msgspec.Struct, frozen=True, omit_defaults=True):
    """One over the trainer's temperature, as the gradients of some of an update's tokens show it."""

    raised: list[float] = []
    lowered: list[float] = []
    hidden_lowered: int = 0
    """Of those behind a fused head, how many were made less likely."""


class Sampled(msgspec.Struct, frozen=True):
    """The rows of tokens that a process which trains had sampled since its last update."""

    rows: int
    digest: str
    stream: str
    """The state of the generator before the first draw."""


class Echoes(msgspec.Struct, frozen=True):
    """Of some replies that are too long to recur by chance, how many stand anywhere in a trained row."""

    looked_for: int = 0
    found: int = 0


class Spans(msgspec.Struct, frozen=True):
    """The stretches of trained tokens in the first rows of a run, if text follows them, and not padding."""

    spans: int
    same_last: int
    """How many end on the commonest last token."""
    same_next: int
    """How many are followed by the commonest next token."""
    next_is_trained: bool
    """That token is trained somewhere."""


class Scored(msgspec.Struct, omit_defaults=True):
    """How a trainer scored sampled tokens. Counts are of tokens that got a gradient, and gaps of log-probabilities."""

    precision: float
    matched: int = 0
    unmatched: int = 0
    """In sequences that start with no prompt that was sampled from."""
    foreign: int = 0
    after_seen_stop: int = 0
    after_declared_stop: int = 0
    discouraged: int = 0
    """Made less likely, which plain fine-tuning on samples never does."""
    compared: int = 0
    """Sampled since the model's last step."""
    gap: float = 0.0
    """The mean, at the sampler's temperature and without its cut."""
    largest_gap: float = 0.0
    raw_gap: float = 0.0
    """The mean, between the two models' own scores."""
    cut: float = 0.0
    sampler_temperature: float = 0.0
    trainer_temperature: float = 0.0
    """Zero if the gradient does not show it."""
    by_copy: bool = False
    sampler_weights: list[str] = []
    """The digests of that copy's parameters, if it has sampled since the model's last step."""
