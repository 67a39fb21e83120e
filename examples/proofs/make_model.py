"""Writes a tiny random model whose few words include the proof format's, so that some of its responses are well formed."""

import json
import sys
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

from qualification.reference import tensor_files
from qualification.reference.config import TINY, ModelConfig
from qualification.reference.model import Actor, initialise

WORDS = ["so", "hence", "## Solution", "## Self Evaluation", "\\boxed{1}", "\\boxed{0.5}"]


def main(folder: Path) -> None:
    folder.mkdir()
    config = json.loads(TINY.read_text()) | {
        "vocab_size": len(WORDS),
        "eos_token_id": None,
        "pad_token_id": None,
        "initializer_range": 0.05,
    }
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Split("\n\n", "removed")
    tokenizer.save(str(folder / "tokenizer.json"))
    initialise(actor := Actor(shape := ModelConfig.from_dict(config)), shape, 0)
    tensor_files.write(folder / "model.safetensors", dict(actor.named_parameters()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
