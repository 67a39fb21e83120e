"""torchtune's own recipe for one device, on a small Llama. Usage: with_torchtune.py [--resume]"""

import json
import sys
from pathlib import Path

import sentencepiece
import transformers as hf
import yaml
from tiny import saved, texts
from torchtune._cli.tune import main

hf.set_seed(0)
start, lines = saved(), texts(16)
Path("rows.json").write_text(json.dumps([{"text": line} for line in lines]))
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(lines), model_prefix="pieces", vocab_size=16, model_type="char", minloglevel=2
)
epochs = sorted(Path("out").glob("epoch_*/*.safetensors")) if "--resume" in sys.argv else []
sizes = {"num_layers": 2, "num_heads": 2, "num_kv_heads": 1, "embed_dim": 16, "intermediate_dim": 24}


def part(name: str, **settings: object) -> dict[str, object]:
    return {"_component_": name if name.startswith("torch.") else f"torchtune.{name}", **settings}


recipe = {
    "model": part("models.llama2.llama2", vocab_size=64, max_seq_len=64, **sizes),
    "tokenizer": part("models.llama2.llama2_tokenizer", path="pieces.model"),
    "dataset": part("datasets.text_completion_dataset", source="json", data_files="rows.json", split="train"),
    "checkpointer": part(
        "training.FullModelHFCheckpointer",
        checkpoint_dir=start,
        checkpoint_files=[str(epochs[-1].relative_to("out")) if epochs else "model.safetensors"],
        output_dir="out",
        model_type="LLAMA2",
    ),
    "optimizer": part("torch.optim.AdamW", lr=1e-3),
    "loss": part("modules.loss.CEWithChunkedOutputLoss"),
    "metric_logger": part("training.metric_logging.StdoutLogger"),
    **{"output_dir": "out", "device": "cpu", "dtype": "fp32", "seed": 0, "shuffle": True, "compile": False},
    **{"batch_size": 2, "gradient_accumulation_steps": 2, "epochs": 4, "max_steps_per_epoch": None},
    **{"optimizer_in_bwd": False, "enable_activation_checkpointing": False, "resume_from_checkpoint": bool(epochs)},
}
Path("recipe.yaml").write_text(yaml.safe_dump(recipe))
sys.argv = ["tune", "run", "full_finetune_single_device", "--config", "recipe.yaml"]
main()
