"""Fits a small regression network on two processes with Lightning, stepping the optimizer by hand."""

import argparse

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import DDPStrategy
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--out", default="out")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--devices", type=int, default=2)
options = parser.parse_args()


class Regressor(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))

    def training_step(self, batch, index):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(torch.nn.functional.mse_loss(self.net(batch[0]), batch[1]))
        optimizer.step()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


pl.seed_everything(0)
features = torch.randn(32, 8)
data = TensorDataset(features, features.sin().sum(1, keepdim=True))
trainer = pl.Trainer(
    default_root_dir=options.out,
    accelerator="cpu",
    devices=options.devices,
    strategy=DDPStrategy(static_graph=True),
    max_epochs=6,
    logger=False,
    enable_progress_bar=False,
)
trainer.fit(Regressor(), DataLoader(data, options.batch, shuffle=True))
