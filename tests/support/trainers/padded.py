"""A small text classifier in plain torch, and a packed language model. Usage: padded.py KIND [fsdp|fsdp2]"""

import os
import sys

import torch
from torch import nn

kind = sys.argv[1]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8, padding_idx=0), nn.Embedding(32, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens, mask=None, positions=None):
        if positions is not None:
            sequence = (positions == 0).cumsum(1)[0]
            hidden = (sequence[:, None] != sequence) & (kind != "packed-leaking")
            return self.head(self.layer(self.words(tokens) + self.places(positions), hidden))
        mask = torch.ones_like(tokens) if mask is None else mask
        places = torch.arange(tokens.shape[1])[None] if kind == "absolute" else (mask.cumsum(1) - 1).clamp(min=0)
        states = self.layer(self.words(tokens) + self.places(places), src_key_padding_mask=mask == 0)
        pooled = states.mean(1) if kind == "pooled" else (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.head(pooled)


torch.manual_seed(0)
model = Model()
if sys.argv[2:]:
    from torch.distributed import fsdp

    torch.distributed.init_process_group("gloo")
    torch.manual_seed(1 + torch.distributed.get_rank())
    if sys.argv[2] == "fsdp":
        model = fsdp.FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    else:
        for part in (model.layer, model):
            fsdp.fully_shard(part)
# The second rank has fewer padded rows, so the two need other numbers of passes.
lengths = (9, 9, 9, 3) if os.environ.get("RANK") == "1" else (9, 4, 6, 3)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
for _ in range(4):
    rows = [torch.randint(1, 20, (length,)) for length in lengths]
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side="left")
    if kind.startswith("packed"):
        scores = model(torch.cat(rows)[None], positions=torch.cat([torch.arange(len(row)) for row in rows])[None])[0]
    else:
        scores = model(tokens, None if kind == "unmasked" else (tokens != 0).long())
    optimizer.zero_grad()
    nn.functional.cross_entropy(scores, torch.arange(len(scores)) % 3).backward()
    optimizer.step()
