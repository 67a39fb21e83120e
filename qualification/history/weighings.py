"""What a run of the ledger measured, as a bundle stores it: each trained token's weight, without the token.

Rows and prompts are known by numbers, which are equal among the ledger's runs of one command where the tokens are.
"""

import msgspec


class Row(msgspec.Struct, frozen=True, array_like=True):
    """One that holds drawn tokens, in one pass with gradients. Each packed array has a value for each of `places`."""

    text: int
    prompt: int
    """That of its first turn."""
    variant: int
    """Which of the replies to that prompt it holds."""
    siblings: int
    """How many of them were drawn together."""
    drawn_at: int
    """The updates that the policy had had by then."""
    round: int
    """Updates are in one round if nothing was drawn between them."""
    update: int
    process: int
    batch: int
    """The number of its pass."""
    length: int
    tokens: int
    """How many of them were drawn."""
    is_finished: bool
    reward: float | None
    weighted: int
    """How many of its drawn tokens have a weight. The next two are over all of those."""
    total: float
    squares: float
    bonus: float
    """The middle of its tokens' coefficients of entropy."""
    rest: float
    """The middle share of a token's gradient that is neither its log-probability's nor the entropy's."""
    places: list[int]
    """Of its first and its last drawn tokens."""
    weights: str
    logprobs: str
    drawn_logprobs: str
    divergences: str
    """Of the whole distribution from what it was, where a trial moved it."""


class Scoring(msgspec.Struct, frozen=True, array_like=True):
    """What a pass without gradients made of the same places of a row."""

    text: int
    clock: int
    logprobs: str


class Site(msgspec.Struct, omit_defaults=True):
    """The lines of the program from which a model is called."""

    name: str
    output: int
    """Which of the call's outputs is read."""
    is_fused: bool = False
    is_trained_model: bool = False
    scorings: list[Scoring] = []


class Weighings(msgspec.Struct, omit_defaults=True):
    policy: Site | None = None
    """Where the rows get their gradient."""
    precision: float = 0.0
    rows: list[Row] = []
    whole_rounds: int = 0
    scorers: list[Site] = []
    """They score those rows without gradients."""
    critics: list[Site] = []
    """They give values without gradients, with a head that is trained."""
    trains_last_value: bool = False
    """The critic learns a value for the state after a row's last token."""


class Stamp(msgspec.Struct, frozen=True, array_like=True):
    """The weights that a site scored tokens with."""

    site: str
    trains: bool
    clock: int
    stamp: str
    switches: str
    """Of the plain numbers and flags that its smaller modules held."""
