"""sentence-transformers. Usage: with_sentences.py CONFIGURATION"""

import random
import sys

import sentence_transformers as st
import transformers as hf
from datasets import Dataset
from sentence_transformers.sentence_transformer import losses
from tiny import SETTINGS, saved, texts

hf.set_seed(0)
model = st.SentenceTransformer(saved("bert", hf.AutoModel))
columns = {"first": texts(), "second": texts()}
if sys.argv[1] == "similarity":
    loss, columns = losses.CosineSimilarityLoss(model), columns | {"score": [random.random() for _ in range(64)]}
else:
    loss = losses.MultipleNegativesRankingLoss(model)
arguments = st.SentenceTransformerTrainingArguments(
    **SETTINGS, batch_sampler="no_duplicates" if sys.argv[1] == "distinct" else "batch_sampler"
)
st.SentenceTransformerTrainer(model, arguments, Dataset.from_dict(columns), loss=loss).train()
