"""verl's own losses and estimators, in a plain loop. Usage: with_verl.py LOSS ESTIMATOR REDUCTION"""

import sys

import numpy as np
import torch
import transformers
from verl.trainer.config import AlgoConfig
from verl.trainer.ppo import core_algos
from verl.workers.config import ActorConfig

loss_name, estimator, reduction = sys.argv[1:]
PROMPTS, GROUP, PROMPT, STOP = 4, 4, 3, 1
actor = ActorConfig(strategy="fsdp", rollout_n=GROUP, ppo_micro_batch_size_per_gpu=8, clip_ratio_high=0.28)

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
model = transformers.LlamaForCausalLM(
    transformers.LlamaConfig(vocab_size=12, pad_token_id=0, eos_token_id=STOP, initializer_range=0.2, **sizes)
)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)


def logprobs(rows: torch.Tensor) -> torch.Tensor:
    return model(rows).logits[:, PROMPT - 1 : -1].log_softmax(2).gather(2, rows[:, PROMPT:, None])[..., 0]


for prompts in torch.utils.data.DataLoader(torch.randint(2, 12, (PROMPTS * 24, PROMPT)), PROMPTS):
    prompts = prompts.repeat_interleave(GROUP, 0)
    rows = model.generate(prompts, attention_mask=torch.ones_like(prompts), do_sample=True, top_k=0, max_new_tokens=10)
    stops = rows[:, PROMPT:] == STOP
    mask = (stops.cumsum(1) - stops.long() == 0).float()
    rewards = torch.zeros_like(mask)
    rewards[torch.arange(len(rows)), mask.sum(1).long() - 1] = (rows[:, PROMPT:] * mask).sum(1) / mask.sum(1) / 10
    groups = np.arange(len(rows)) // GROUP
    advantages, _ = core_algos.get_adv_estimator_fn(estimator)(
        token_level_rewards=rewards, response_mask=mask, index=groups, config=AlgoConfig()
    )
    with torch.no_grad():
        old = logprobs(rows)
    for part in torch.arange(len(rows)).chunk(2):
        loss, _ = core_algos.get_policy_loss_fn(loss_name)(
            old[part], logprobs(rows[part]), advantages[part], mask[part], reduction, actor
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
