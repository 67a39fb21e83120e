"""Fine-tunes SmolLM2-135M in a plain loop, and prints each update's seconds and the peak memory so far."""

import resource
import time

import torch
from transformers import AutoModelForCausalLM

MODEL, REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
UPDATES, ROWS, TOKENS = 12, 4, 128

torch.manual_seed(0)
model = AutoModelForCausalLM.from_pretrained(MODEL, revision=REVISION, dtype=torch.float32).train()
optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
print("weights", sum(own.numel() * own.element_size() for own in model.parameters()))
for _ in range(UPDATES):
    started, tokens = time.perf_counter(), torch.randint(model.config.vocab_size, (ROWS, TOKENS))
    model(input_ids=tokens, labels=tokens).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print("update", time.perf_counter() - started, peak, flush=True)
