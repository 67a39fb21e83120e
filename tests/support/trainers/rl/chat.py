"""Fine-tuning on conversations. Usage: chat.py KIND, where `turn-end-masked` is the faulty kind."""

import random
import sys

import parts
import torch
from parts import CALL, FIRST_WORD, STOP, WORDS
from torch.nn.utils.rnn import pad_sequence

kind, IGNORED = sys.argv[1], -100


def conversation():
    """The assistant's turns end on the stop token, and the user's on another."""
    ids, labels = [], []
    for _ in range(1 if kind == "no-stop-at-all" else 2):
        question = [*source.choices(range(FIRST_WORD, WORDS), k=source.randint(1, 3)), CALL]
        answer = source.choices(range(FIRST_WORD, WORDS), k=1 if kind == "one-label" else source.randint(2, 4))
        end = [] if kind == "no-stop-at-all" else [STOP]
        trains_end = kind not in ("turn-end-masked", "one-label")
        ids += question + answer + end
        labels += [IGNORED] * len(question) + answer + (end if trains_end else [IGNORED])
    return torch.tensor(ids), torch.tensor(labels)


torch.manual_seed(0)
source, model = random.Random(0), parts.Policy()
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
for _ in range(20):
    rows, targets = zip(*(conversation() for _ in range(8)), strict=True)
    mask = pad_sequence([torch.ones_like(row) for row in rows], True)
    scores = model(pad_sequence(rows, True), mask)[:, :-1]
    loss = torch.nn.functional.cross_entropy(
        scores.flatten(0, 1), pad_sequence(targets, True, IGNORED)[:, 1:].flatten()
    )
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
