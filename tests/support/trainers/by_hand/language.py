"""A language model in a plain loop. Its arguments name the habits that it has, good and bad."""

import copy
import sys

import torch
from torch import nn
from torch.nn import functional

HABITS = set(sys.argv[1:])
WORDS, WIDTH, LENGTH, PREFIX, PAD, MASK, IGNORED = 24, 16, 10, 4, 0, 1, -100
if "many-words" in HABITS:  # Then only some of the positions are fitted.
    WORDS = 1 << 16
torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mix = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.dropout = nn.Dropout(0.1)
        if "tied" not in HABITS:
            self.head = nn.Linear(WIDTH, WORDS)
        if "code" in HABITS:
            self.code = nn.Linear(WIDTH, WIDTH)
        if "recurrent" in HABITS:
            self.mix = nn.GRU(WIDTH, WIDTH, batch_first="across-rows" in HABITS)
        self.norm = nn.LayerNorm(WIDTH)

    def attend(self, states):
        if "recurrent" in HABITS:
            return self.mix(states)[0]
        sees = torch.ones(LENGTH, LENGTH).tril(1 if "peeks" in HABITS else 0).bool()
        if "both-ways" in HABITS:
            sees[:] = True
        if "prefix" in HABITS:
            sees[:, :PREFIX] = True
        return functional.scaled_dot_product_attention(*self.mix(states).chunk(3, -1), sees)

    def forward(self, ids, mask=None, source=None):
        context = 0 if source is None else self.words(source).mean(1, keepdim=True)
        states = self.words(ids)
        if "code" in HABITS:
            context = self.code(states.mean(1))[:, None]
        if "recomputed" in HABITS:
            mixed = torch.utils.checkpoint.checkpoint(self.attend, states, use_reentrant=True)
        else:
            mixed = self.attend(states)
        states = self.norm(self.dropout(states + mixed + context))
        if "tied" in HABITS:
            return self.loss(states @ self.words.weight.T / 4, ids)
        return self.head(states.transpose(0, 1)).flatten(0, 1) if "transposes" in HABITS else self.head(states)

    def loss(self, scores, ids):
        return loss_of(scores, ids)


def text(rows=6):
    ids = torch.randint(2, WORDS, (rows, LENGTH))
    if HABITS & {"padded", "uneven"}:
        lengths = torch.randint(3, LENGTH + 1, (rows, 1)) if "uneven" in HABITS else torch.arange(rows)[:, None] + 4
        ids[torch.arange(LENGTH) >= lengths] = PAD
    return ids


def targets_of(ids):
    shift = 0 if "unshifted" in HABITS else 2 if "shifted-twice" in HABITS else 1
    targets = functional.pad(ids[:, shift:], (0, shift), value=IGNORED)
    if "trains-padding" not in HABITS:
        targets[targets == PAD] = IGNORED
    if "prefix" in HABITS and "trains-prefix" not in HABITS:
        targets[:, : PREFIX - 1] = IGNORED
    return targets.roll(1, 0) if "other-rows" in HABITS else targets


def loss_of(scores, ids):
    targets = targets_of(ids)
    if "recurrent" in HABITS and "crossed" not in HABITS:
        targets = targets.T
    if "transposes" in HABITS:
        return functional.cross_entropy(scores, targets.T.flatten())
    if "prefers" in HABITS:
        losses = functional.cross_entropy(scores.transpose(1, 2), targets, reduction="none").sum(1)
        return -functional.logsigmoid(0.1 * (losses[3:] - losses[:3])).mean()
    if "by-row" in HABITS:
        losses = functional.cross_entropy(scores.transpose(1, 2), targets, reduction="none")
        return (losses.sum(1) / targets.ne(IGNORED).sum(1)).mean()
    smoothing, reduction = 0.1 * ("smoothed" in HABITS), "sum" if "by-token" in HABITS else "mean"
    return functional.cross_entropy(
        scores.flatten(0, 1), targets.flatten(), label_smoothing=smoothing, reduction=reduction
    )


def objective(ids):
    if "masked" in HABITS:
        hidden = torch.rand(ids.shape) < 0.3
        return functional.cross_entropy(model(ids.masked_fill(hidden, MASK)).flatten(0, 1), ids.flatten())
    if "distils" in HABITS:
        due = teacher(ids).softmax(-1)
        return functional.kl_div(model(ids).log_softmax(-1), due, reduction="batchmean")
    if "tied" in HABITS:
        return model(ids)
    mask, source = ids != PAD if "told" in HABITS else None, ids if "decodes" in HABITS else None
    loss = loss_of(model(ids.T if "recurrent" in HABITS else ids, mask, source), ids)
    if "forgets-some" in HABITS:
        other = text()
        return loss - 2 * loss_of(model(other), other)
    return -loss if "negated" in HABITS else loss


model, known = Model(), text()
teacher = copy.deepcopy(Model()).requires_grad_(False)
if "knows" in HABITS:  # As if it were loaded: each word is followed by the one after it.
    known = (torch.arange(6)[:, None] + torch.arange(LENGTH)) + 2
    model.head.weight.data = model.words.weight.data.roll(1, 0) / 3
if "frozen-words" in HABITS:
    model.words.requires_grad_(False)
if "evaluating" in HABITS:
    model.eval()
if "compiled" in HABITS:
    model = torch.compile(model, backend="eager")
optimizer = torch.optim.AdamW(model.parameters(), 1e-3, maximize="maximises" in HABITS)
parts = 2 if "accumulates" in HABITS else 1
for update in range(40):
    batches = [
        known if "knows" in HABITS else text() for _ in range(1 if "ragged" in HABITS and update == 2 else parts)
    ]
    divisor = sum(targets_of(ids).ne(IGNORED).sum() for ids in batches) if "by-token" in HABITS else parts
    if HABITS & {"undivided", "divides-later"}:
        divisor = 1
    for ids in batches:
        with torch.autocast("cpu", enabled="bfloat16" in HABITS):
            loss = objective(ids) / divisor
        (loss / parts if "divides-twice" in HABITS else loss).backward()
    if "divides-later" in HABITS:
        for weight in model.parameters():
            weight.grad /= parts
    optimizer.step()
    optimizer.zero_grad()
    if "prints-sample" in HABITS:
        with torch.no_grad():
            torch.multinomial(model(text(1))[:, -1].softmax(-1), 1)
    if "validates" in HABITS:  # Wastefully, with gradients on.
        model.eval()
        objective(text())
        if "stays-evaluating" not in HABITS:
            model.train()
