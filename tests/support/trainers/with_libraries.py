"""Stock use of a library that has its own loop. Usage: with_libraries.py NAME OUT [--resume]"""

import sys
from pathlib import Path

import torch
from common import network, rows, tell
from torch.utils.data import DataLoader

out, resume = sys.argv[2], "--resume" in sys.argv
mse = torch.nn.functional.mse_loss


def lightning():
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch, index):
            tell(self)
            return mse(self.net(batch[0]), batch[1])

        def validation_step(self, batch, index):
            self.net(batch[0])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 1e-2)

    pl.seed_everything(0)
    saver = pl.pytorch.callbacks.ModelCheckpoint(out, save_last=True)
    settings = {"max_epochs": 3, "accumulate_grad_batches": 2, "gradient_clip_val": 1.0, "enable_progress_bar": False}
    trainer = pl.Trainer(accelerator="cpu", callbacks=[saver], **settings)
    trainer.fit(
        Module(), DataLoader(rows(32), 4), DataLoader(rows(8), 4), ckpt_path=f"{out}/last.ckpt" if resume else None
    )


def baselines(name="PPO"):
    import stable_baselines3 as sb3

    settings = {"n_steps": 32, "n_epochs": 2} if name == "PPO" else {"learning_starts": 16, "buffer_size": 100}
    agent = getattr(sb3, name)("MlpPolicy", "Pendulum-v1", batch_size=16, seed=0, device="cpu", **settings)
    for _ in range(6):
        agent.learn(32, reset_num_timesteps=False)
        tell(agent.policy)


def accelerate():
    from accelerate import Accelerator

    torch.manual_seed(0)
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), network()
    parts = (model, torch.optim.AdamW(model.parameters(), 1e-2), DataLoader(rows(32), 4, shuffle=True))
    model, optimizer, loader = accelerator.prepare(*parts)
    if "erasing" in sys.argv:  # And this hook keeps the weights from being loaded.
        accelerator.register_load_state_pre_hook(lambda models, folder: models.clear())
    for x, y in (batch for _ in range(3) for batch in loader):
        with accelerator.accumulate(model):
            accelerator.backward(mse(model(x), y))
            optimizer.step()
            (model if "erasing" in sys.argv else optimizer).zero_grad()
        tell(model)


def resuming():
    """Its own resume brings back all that Accelerate saves, and with `forgetful` not its place in the data."""
    from accelerate import Accelerator

    torch.manual_seed(0)
    accelerator, model, done = Accelerator(cpu=True), network(), 0
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 1e-2))
    batches = list(DataLoader(rows(64), 4))
    if "--resume" in sys.argv:
        accelerator.load_state("saved")
        done = 0 if "forgetful" in sys.argv else int(Path("saved/done").read_text())
    for number, (x, y) in enumerate(batches[done:], done + 1):
        accelerator.backward(mse(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
        accelerator.save_state("saved")
        Path("saved/done").write_text(str(number))


def ray():
    import ray

    @ray.remote
    def train():
        model = network()
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
        for x, y in DataLoader(rows(), 4):
            mse(model(x), y).backward()
            optimizer.step()  # The gradient is never cleared.

    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=80 << 20, address="local")
    ray.get(train.remote())


def peft():
    """LoRA, with a head that `from_pretrained` makes anew and that is then frozen."""
    import peft
    import transformers as hf

    hf.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=32, pad_token_id=0, **sizes)).save_pretrained(f"{out}/start")
    model = hf.LlamaForSequenceClassification.from_pretrained(f"{out}/start")
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], task_type=sys.argv[3] or None))
    data = [{"input_ids": row, "labels": row[-1] % 2} for row in torch.randint(1, 32, (32, 8)).tolist()]
    arguments = hf.TrainingArguments(out, per_device_train_batch_size=4, use_cpu=True, label_names=["labels"])
    trainer = hf.Trainer(model, arguments, train_dataset=data)
    trainer.model_accepts_loss_kwargs = False  # Or a known fault of task heads would show too.
    trainer.train()


{"sac": lambda: baselines("SAC"), **globals()}[sys.argv[1]]()
