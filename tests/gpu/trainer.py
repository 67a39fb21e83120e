"""Ordinary training on any device. Usage: trainer.py LIBRARY DEVICE [MICRO-BATCHES] [summed]"""

import os
import sys

import torch

library, device, *more = sys.argv[1:]
parts = int(more[0]) if more else 1
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
features = torch.randn(32, 8)
loader = torch.utils.data.DataLoader(features, 8)
network = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8))


def plain():
    optimizer = torch.optim.AdamW(network.to(device).parameters())
    for batch in (batch.to(device) for _ in range(9) for batch in loader):
        optimizer.zero_grad()
        for part in batch.chunk(parts):
            ((network(part) - part).square().mean() / (1 if "summed" in more else parts)).backward()
        optimizer.step()


def transformers():
    import transformers as hf

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (32, 8)).tolist()]
    settings = hf.TrainingArguments("out", per_device_train_batch_size=8, bf16=True, use_cpu=device == "cpu")
    hf.Trainer(hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=32, **sizes)), settings, None, rows).train()


def pytorch_lightning():
    import pytorch_lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network

        def training_step(self, batch, _):
            return (self.network(batch).float() - batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    pl.Trainer(accelerator=device, devices=1, precision="bf16-mixed", max_epochs=4).fit(Module(), loader)


globals()[library]()
