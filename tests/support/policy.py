"""Policy gradients on a tiny model, in the test's own process. A subclass of `Loop` changes one habit."""

import torch
from torch import nn

PAD, STOP, WORDS, PROMPT, TEMPERATURE = 0, 1, 14, 4, 0.7


class Policy(nn.Module):
    """Its scores depend on a token and its position alone, so that it needs no cache to be fed one token at a time."""

    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, 16), nn.Embedding(32, 16)
        self.norm, self.head = nn.LayerNorm(16), nn.Linear(16, WORDS)

    def hidden(self, ids, mask):
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        return self.norm(self.words(ids) + self.positions(positions))

    def forward(self, ids, mask, fused=False):
        return self.hidden(ids, mask) if fused else self.head(self.hidden(ids, mask))


def padded(rows, side):
    ids, mask = ([torch.tensor(row) for row in rows], [torch.ones(len(row), dtype=torch.long) for row in rows])
    return [nn.utils.rnn.pad_sequence(part, True, PAD, side) for part in (ids, mask)]


class Loop:
    temperature, entropy, dtype = TEMPERATURE, 0.0, torch.float32

    def __init__(self, **settings):
        vars(self).update(settings)
        torch.manual_seed(0)
        self.policy = Policy().to(self.dtype)

    def scores(self, ids, mask):
        return self.policy(ids, mask)

    def next_scores(self, ids, mask):
        return self.scores(ids, mask)[:, -1]

    def draw(self, scores, ids):
        return torch.multinomial((scores.float() / TEMPERATURE).softmax(1), 1)[:, 0]

    @torch.no_grad()
    def sample(self, prompts):
        (ids, mask), replies = padded(prompts, "left"), [[] for _ in prompts]
        for _ in range(7):
            live = torch.tensor([STOP not in reply for reply in replies])
            drawn = self.draw(self.next_scores(ids, mask), ids).where(live, PAD)
            for row in live.nonzero()[:, 0].tolist():
                replies[row].append(int(drawn[row]))
            ids, mask = torch.cat([ids, drawn[:, None]], 1), torch.cat([mask, live[:, None].long()], 1)
        return replies

    def trained_rows(self, prompts, replies):
        return prompts, replies

    def advantages(self, rows):
        """Some are zero, as in a group whose replies were all paid alike."""
        return torch.tensor([1.0, -1.0, 0.0, 0.0]).repeat(rows // 4)

    def logprobs(self, ids, mask):
        return (self.scores(ids, mask)[:, :-1].float() / self.temperature).log_softmax(2)

    def run(self, updates=3):
        optimizer = torch.optim.AdamW(self.policy.parameters(), 3e-2)
        for _ in range(updates):
            prompts = [torch.randint(2, WORDS, (PROMPT - row % 2,)).tolist() for row in range(16)]
            prompts, replies = self.trained_rows(prompts, self.sample(prompts))
            pairs = list(zip(prompts, replies, strict=True))
            ids, mask = padded([prompt + reply for prompt, reply in pairs], "right")
            counts, _ = padded([[0] * (len(prompt) - 1) + [1] * len(reply) for prompt, reply in pairs], "right")
            logprobs = self.logprobs(ids, mask)
            gains = self.advantages(len(ids))[:, None] * logprobs.gather(2, ids[:, 1:, None])[..., 0]
            loss = -(gains * counts).mean() + self.entropy * (logprobs.exp() * logprobs).sum(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
