"""Tiny language models, and the pieces of sampling and of losses that the RL trainers share."""

import torch
from torch import nn

PAD, STOP, CALL, FIRST_WORD, WORDS = 0, 1, 2, 3, 14
WIDTH, HEADS, PLACES, LONGEST_REPLY, ROLLOUTS = 24, 2, 96, 8, 12


def same_document(position_ids):
    """Which pairs of tokens belong together, in rows where each document counts its positions from 0."""
    documents = (position_ids == 0).cumsum(1)
    return (documents[:, :, None] == documents[:, None, :])[:, None]


class Trunk(nn.Module):
    """One transformer block with learned positions. The mask is per token, per pair of tokens, or absent."""

    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(PLACES, WIDTH)
        self.first_norm, self.last_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        # Small embeddings let the context move the scores, and not only the last token.
        nn.init.normal_(self.words.weight, std=0.3)
        nn.init.normal_(self.places.weight, std=0.3)

    def forward(self, input_ids, attention_mask=None, position_ids=None):
        rows, length = input_ids.shape
        if position_ids is None:
            position_ids = torch.arange(length).expand(rows, length)
        if attention_mask is None:
            visible = same_document(position_ids)
        elif attention_mask.dim() == 2:
            # Padding sees itself, so that no softmax is empty.
            visible = attention_mask.bool()[:, None, None] | torch.eye(length, dtype=torch.bool)
        else:
            visible = attention_mask
        hidden = self.words(input_ids) + self.places(position_ids)
        projected = self.project(self.first_norm(hidden)).view(rows, length, 3, HEADS, -1)
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        seen = nn.functional.scaled_dot_product_attention(queries, keys, values, visible.tril())
        hidden = hidden + self.merge(seen.transpose(1, 2).flatten(2))
        return self.last_norm(hidden + self.down(self.up(hidden).tanh()))


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.head = Trunk(), nn.Linear(WIDTH, WORDS, bias=False)

    def forward(self, input_ids, attention_mask=None, position_ids=None):
        return self.head(self.trunk(input_ids, attention_mask, position_ids))


class Scorer(nn.Module):
    """One number for each token: a critic, or a reward model."""

    def __init__(self):
        super().__init__()
        self.trunk, self.head = Trunk(), nn.Linear(WIDTH, 1)

    def forward(self, input_ids, attention_mask=None, position_ids=None):
        return self.head(self.trunk(input_ids, attention_mask, position_ids))[..., 0]


class Adapter(nn.Module):
    """A low-rank addition to a layer. It starts at zero and can be switched off."""

    def __init__(self, base):
        super().__init__()
        self.base, self.enabled = base, True
        self.narrow, self.widen = nn.Linear(base.in_features, 4, False), nn.Linear(4, base.out_features, False)
        nn.init.zeros_(self.widen.weight)

    def forward(self, hidden):
        if self.enabled:
            return self.base(hidden) + 4 * self.widen(self.narrow(hidden))
        return self.base(hidden)


def positions_of(attention_mask):
    return (attention_mask.long().cumsum(1) - 1).clamp(min=0)


def left_padded(sequences):
    """Ids and their mask. The mask goes by length, as a model may draw the padding token too."""
    width = max(map(len, sequences))
    ids = [[PAD] * (width - len(sequence)) + sequence for sequence in sequences]
    mask = [[0] * (width - len(sequence)) + [1] * len(sequence) for sequence in sequences]
    return torch.tensor(ids), torch.tensor(mask)


def through_stop(replies):
    """True for each reply's tokens up to and including its first stop."""
    stops = (replies == STOP).long()
    return stops.cumsum(1) - stops == 0


def pick(logs, tokens):
    return logs.gather(-1, tokens[..., None])[..., 0]


def masked_mean(values, mask):
    return (values * mask).sum() / mask.sum().clamp(min=1)


def row_means(values, mask):
    return (values * mask).sum(1) / mask.sum(1).clamp(min=1)


def whiten(values, mask):
    counted = values[mask]
    return (values - counted.mean()) / (counted.var() + 1e-8).sqrt()


def clipped_loss(ratio, advantages, low, high):
    return torch.maximum(-ratio * advantages, -ratio.clamp(1 - low, 1 + high) * advantages)
