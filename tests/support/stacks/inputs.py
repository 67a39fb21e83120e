"""Writes a small random Llama that reads single letters, and twelve sums in the formats of the stacks."""

import string

import datasets
import tokenizers
import torch
import transformers

words = ["<pad>", "<end>", *string.ascii_lowercase, *string.digits, *" +=:?"]
letters = tokenizers.Tokenizer(tokenizers.models.BPE({word: number for number, word in enumerate(words)}, []))
letters.decoder = tokenizers.decoders.Fuse()
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="<pad>", eos_token="<end>")
tokenizer.chat_template = "{% for turn in messages %}{{ turn.content }}{% endfor %}{{ ':' if add_generation_prompt }}"
tokenizer.save_pretrained("model")

torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
config = transformers.LlamaConfig(
    vocab_size=len(words),
    num_hidden_layers=1,
    max_position_embeddings=64,
    pad_token_id=0,
    eos_token_id=1,
    bos_token_id=None,
    initializer_range=0.1,
    **sizes,
)
transformers.LlamaForCausalLM(config).bfloat16().save_pretrained("model")

sums = [{"question": f"what is {n}+{3**n}?", "sum": str(n + 3**n)} for n in range(12)]
datasets.Dataset.from_list(sums).to_json("sums.jsonl")
many = [{"question": f"what is {n}+{n % 7}?", "sum": str(n + n % 7)} for n in range(96)]
datasets.Dataset.from_list(many).to_json("many.jsonl")
rows = [
    {
        "data_source": "sums",
        "prompt": [{"role": "user", "content": row["question"]}],
        "reward_model": {"ground_truth": row["sum"]},
    }
    for row in sums
]
datasets.Dataset.from_list(rows).to_parquet("sums.parquet")

# Rollouts as slime saves them, with four replies to each of four prompts.
for rollout in range(6):
    samples = []
    for index in range(16):
        prompt, reply = tokenizer.encode(sums[(rollout + index // 4) % 12]["question"]), torch.randint(2, 43, [6])
        sample = {"index": index, "group_index": index // 4, "tokens": prompt + reply.tolist(), "response_length": 6}
        sample["rollout_log_probs"] = [-3.8] * 6
        samples.append(sample | {"reward": float(reply[0] % 3), "status": "truncated"})
    torch.save({"samples": samples}, f"rollout-{rollout}.pt")

# Two ranks can divide the words of this one.
tokenizer.add_tokens(["!"])
tokenizer.save_pretrained("even-model")
config.vocab_size = len(tokenizer)
transformers.LlamaForCausalLM(config).bfloat16().save_pretrained("even-model")
