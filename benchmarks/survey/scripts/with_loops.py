"""Libraries that train a small network in a loop. Usage: with_loops.py CONFIGURATION [--resume]"""

import sys
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

torch.manual_seed(0)
features = torch.randn(100, 8)
rows = TensorDataset(features, features.sin().sum(1, keepdim=True))
network = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 1))
mse = nn.functional.mse_loss


def lightning(shuffle: bool = True, saving: Any = None, **options: Any) -> None:
    import lightning as pl

    class Regressor(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def training_step(self, batch: Any, _: int) -> Any:
            return mse(self.network(batch[0]), batch[1])

        def validation_step(self, batch: Any, _: int) -> None:
            self.log("loss", mse(self.network(batch[0]), batch[1]))

        def configure_optimizers(self) -> Any:
            return torch.optim.Adam(self.parameters(), 1e-2)

    pl.seed_everything(0)
    saver = pl.pytorch.callbacks.ModelCheckpoint(every_n_train_steps=saving)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=4, callbacks=[saver], enable_progress_bar=False, **options)
    trainer.fit(Regressor(), DataLoader(rows, 8, shuffle), DataLoader(rows, 50))


def accelerate() -> None:
    from accelerate import Accelerator

    accelerator, optimizer = Accelerator(cpu=True, gradient_accumulation_steps=2), torch.optim.AdamW(
        network.parameters()
    )
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 4)
    model, optimizer, loader, schedule = accelerator.prepare(network, optimizer, DataLoader(rows, 8, True), schedule)
    for inputs, targets in (batch for _ in range(4) for batch in loader):
        with accelerator.accumulate(model):
            accelerator.backward(mse(model(inputs), targets))
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()


def deepspeed() -> None:
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # Plain gloo needs no compiler.
    deepspeed.init_distributed("gloo")
    config = {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 2, "gradient_clipping": 1.0}
    config |= {"zero_optimization": {"stage": 2, "reduce_bucket_size": 1000}}
    engine, *_ = deepspeed.initialize(model=network, optimizer=torch.optim.AdamW(network.parameters()), config=config)
    loader = DataLoader(rows, 2, sampler=(sampler := DistributedSampler(rows)))
    for epoch in range(4):
        sampler.set_epoch(epoch)
        for inputs, targets in loader:
            engine.backward(mse(engine(inputs), targets))
            engine.step()


def stateful(data: Any, **options: Any) -> None:
    from torchdata.stateful_dataloader import StatefulDataLoader

    loader, optimizer = StatefulDataLoader(data, 25, **options), torch.optim.AdamW(network.eval().parameters())
    parts, start = {"network": network, "optimizer": optimizer, "loader": loader}, 0
    if "--resume" in sys.argv:
        start = (state := torch.load("state.pt", weights_only=False))["epoch"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
    for epoch in range(start, 4):
        if hasattr(data, "set_epoch"):
            data.set_epoch(epoch)
        for batch in loader:
            inputs, targets = batch.values() if isinstance(batch, dict) else batch
            optimizer.zero_grad()
            mse(network(inputs), targets).backward()
            optimizer.step()
            torch.save({"epoch": epoch} | {name: part.state_dict() for name, part in parts.items()}, "state.pt")


def stream() -> Any:
    from datasets import Dataset

    whole = Dataset.from_dict(dict(zip(("inputs", "targets"), rows.tensors, strict=True)))
    return whole.to_iterable_dataset(4).shuffle(0, buffer_size=10).with_format("torch")


def baselines(name: str, **options: Any) -> None:
    import stable_baselines3

    getattr(stable_baselines3, name)("MlpPolicy", "CartPole-v1", seed=0, device="cpu", **options).learn(2000)


def rllib() -> None:
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig

    ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=80 << 20)
    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).debugging(seed=0)
    algorithm = config.training(train_batch_size_per_learner=128, minibatch_size=32, num_epochs=2).build_algo()
    for _ in range(4):
        algorithm.train()


CONFIGURATIONS = {
    "lightning": lightning,
    "lightning-accumulating": lambda: lightning(accumulate_grad_batches=2),
    "lightning-by-steps": lambda: lightning(shuffle=False, saving=2),
    "accelerate": accelerate,
    "deepspeed": deepspeed,
    "torchdata": lambda: stateful(rows, shuffle=True),
    "datasets-stream": lambda: stateful(stream()),
    "ppo": lambda: baselines("PPO", n_steps=64, batch_size=32, n_epochs=2),
    "dqn": lambda: baselines("DQN", learning_starts=50),
    "rllib": rllib,
}
CONFIGURATIONS[sys.argv[1]]()
