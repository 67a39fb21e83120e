"""Trains a tiny sentence encoder whose embedding is that of its [CLS] token."""

import argparse
import random

from datasets import Dataset
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer import losses, modules
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import ModernBertConfig, ModernBertModel, PreTrainedTokenizerFast, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--side", choices=["left", "right"], default="left")
options = parser.parse_args()

set_seed(0)
words = [f"w{i}" for i in range(29)]
backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", *words])}, "[UNK]"))
backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
backend.post_processor = processors.TemplateProcessing(single="[CLS] $A", special_tokens=[("[CLS]", 2)])
start = f"{options.out}/start"
PreTrainedTokenizerFast(
    tokenizer_object=backend, pad_token="[PAD]", unk_token="[UNK]", cls_token="[CLS]", padding_side=options.side
).save_pretrained(start)
ModernBertModel(
    ModernBertConfig(
        vocab_size=32,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        initializer_range=0.2,
        pad_token_id=0,
        cls_token_id=2,
        bos_token_id=2,
        eos_token_id=None,
        sep_token_id=None,
    )
).save_pretrained(start)

sentences = [random.choices(words, k=random.randrange(4, 12)) for _ in range(64)]
pairs = [{"anchor": " ".join(sentence), "positive": " ".join(sentence[1:])} for sentence in sentences]
model = SentenceTransformer(modules=[modules.Transformer(start), modules.Pooling(16, pooling_mode="cls")])

SentenceTransformerTrainer(
    model=model,
    train_dataset=Dataset.from_list(pairs),
    loss=losses.MultipleNegativesRankingLoss(model),
    args=SentenceTransformerTrainingArguments(
        options.out,
        per_device_train_batch_size=options.batch,
        max_steps=24,
        learning_rate=1e-3,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    ),
).train()
