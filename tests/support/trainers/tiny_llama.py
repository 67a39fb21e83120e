"""A random Llama with a tokenizer of twenty words, which marks spaces as SentencePiece does and knows one letter by its bytes."""

import tokenizers
import torch
import transformers as hf
from tokenizers import decoders

WORDS = [f"w{number}" for number in range(20)]
TOKENS = ["<pad>", "<s>", "</s>", "<turn>", "<0xC3>", "<0xA9>", *(f"▁{word}" for word in WORDS)]
PAD, START, END, TURN = range(4)
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def tokenizer():
    own = tokenizers.Tokenizer(tokenizers.models.WordLevel({token: n for n, token in enumerate(TOKENS)}, "<pad>"))
    own.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    own.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", START)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    own.decoder = decoders.Sequence(steps)
    wrapped = hf.PreTrainedTokenizerFast(tokenizer_object=own, pad_token="<pad>", bos_token="<s>", eos_token="</s>")
    wrapped.chat_template = (
        "<s>{% for m in messages %}{{ m.content }}{% endfor %}{% if add_generation_prompt %} w19{% endif %}"
    )
    return wrapped


def save(folder, kind="Llama", seed=0, **settings):
    torch.manual_seed(seed)
    special = {"pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
    shape = {"num_key_value_heads": 1, "max_position_embeddings": 32, "initializer_range": 0.3, **SIZES, **settings}
    model = getattr(hf, f"{kind}ForCausalLM")(getattr(hf, f"{kind}Config")(vocab_size=len(TOKENS), **special, **shape))
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model.eval()
