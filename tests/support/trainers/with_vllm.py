"""GRPO as it is written for a GPU, with vLLM beside the trainer. Usage: with_vllm.py by-hand|trl [HABIT]..."""

import sys

import tiny_llama
import torch
import transformers as hf

habits = sys.argv[2:]
GROUP, TEMPERATURE, FORGOTTEN = 4, 0.8, "model.layers.0.mlp.down_proj.weight"
PROMPTS = [f"w{first} w{second}" for first in range(8) for second in range(4)]


def reward(completions, **_):
    return [sum(word in tiny_llama.WORDS[:10] for word in own.split()) + 0.1 * len(own) for own in completions]


def loss_of(model, answers):
    from flash_attn.ops.triton.cross_entropy import cross_entropy_loss

    losses = []
    for answer in answers:
        rewards = torch.tensor(reward([reply.text for reply in answer.outputs]), device="cuda")
        for reply, advantage in zip(answer.outputs, (rewards - rewards.mean()) / (rewards.std() + 1e-4), strict=True):
            ids = torch.tensor([answer.prompt_token_ids + reply.token_ids], device="cuda")
            first = len(answer.prompt_token_ids)
            logits = model(ids).logits[0, first - 1 : -1]
            surprises, _ = cross_entropy_loss(
                logits, ids[0, first:], logit_scale=1 / TEMPERATURE, inplace_backward=True
            )
            losses.append(advantage * surprises.mean())
    return torch.stack(losses).mean()


def by_hand():
    import vllm

    model = hf.AutoModelForCausalLM.from_pretrained("start").cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    llm = vllm.LLM("start", dtype="float32", enable_sleep_mode=True)
    options = vllm.SamplingParams(n=GROUP, temperature=TEMPERATURE, max_tokens=5)
    if "banning" in habits:
        options.bad_words = ["w0"]
    if "prying" in habits:
        print(llm.llm_engine.engine_core)
    for start in range(0, len(PROMPTS), 2):
        answers = llm.generate(PROMPTS[start : start + 2], options)
        llm.sleep(level=2 if "deep" in habits else 1)
        loss_of(model, answers).backward()
        optimizer.step()
        optimizer.zero_grad()
        llm.wake_up()
        weights = dict(model.named_parameters())
        if "forgetful" in habits:
            del weights[FORGOTTEN]
        llm.apply_model(lambda held, weights=weights: held.load_weights(weights.items()))
        llm.reset_prefix_cache()


def with_trl():
    import peft
    import trl
    from datasets import Dataset

    arguments = trl.GRPOConfig(
        "out",
        use_vllm=True,
        vllm_mode="colocate",
        vllm_enable_sleep_mode="deep" in habits,
        per_device_train_batch_size=2 * GROUP,
        num_generations=GROUP,
        max_completion_length=5,
        temperature=TEMPERATURE,
        learning_rate=1e-2,
        shuffle_dataset=False,  # With it, TRL resumes at the end of an epoch on other rows.
        report_to=[],
    )
    adapter = peft.LoraConfig(target_modules="all-linear") if "lora" in habits else None
    prompts = Dataset.from_dict({"prompt": PROMPTS})
    trl.GRPOTrainer("start", reward, arguments, prompts, peft_config=adapter).train()


tiny_llama.save("start")
{"by-hand": by_hand, "trl": with_trl}[sys.argv[1]]()
