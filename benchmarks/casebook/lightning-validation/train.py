"""Fits a small regression network with Lightning, accumulating gradients."""

import argparse

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--accumulate", type=int, default=4)
parser.add_argument("--validate", action="store_true")
options = parser.parse_args()


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))

    def training_step(self, batch, index):
        return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", torch.nn.functional.mse_loss(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def loader(rows, seed, shuffle):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(rows, 8, generator=generator)
    return DataLoader(
        TensorDataset(features, features.sin().sum(1, keepdim=True)), options.batch, shuffle, generator=generator
    )


pl.seed_everything(0)
trainer = pl.Trainer(
    default_root_dir=options.out,
    accelerator="cpu",
    max_epochs=4,
    accumulate_grad_batches=options.accumulate,
    val_check_interval=6,
    num_sanity_val_steps=0,
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(Regressor(), loader(96, 1, True), loader(8, 2, False) if options.validate else None)
