"""A loop with a resume of its own. `PARSER` says how it takes its options, `WAY` how it resumes, and `LOSES` what it forgets."""

import argparse
import copy
import dataclasses
import os
import sys
from pathlib import Path

import torch
from torch import nn

PARSER, WAY, LOSES = (os.environ.get(name, "") for name in ("PARSER", "WAY", "LOSES"))
MICRO_BATCHES = 3 if WAY == "micro-batches" else 1
eval_interval = 1000
start = "anew"


def train(save_every: int = 1000, resume: bool = False, source: str = ""):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 4))
    average, optimizer = copy.deepcopy(model).requires_grad_(False), torch.optim.AdamW(model.parameters(), 1e-2)
    parts, done = {"model": model, "optimizer": optimizer, "average": average}, 0
    if resume or (WAY == "by itself" and Path("run").exists()):
        source = "run"
    if source:
        path = max(Path(source).glob("*.pt")) if Path(source).is_dir() else source
        saved = torch.load(path)
        if LOSES == "its way":
            raise KeyError("step")
        for name, part in parts.items():
            if name != LOSES and (WAY != "warm start" or name == "model"):
                part.load_state_dict(saved[name])
        if WAY != "warm start":
            done = saved["done"]
            torch.set_rng_state(saved["rng"])
    for batch in range(done + 1, 200):
        inputs = torch.randn(8, 4)
        ((model(inputs) - inputs).square().mean() / MICRO_BATCHES).backward()
        if not batch % MICRO_BATCHES:
            optimizer.step()
            optimizer.zero_grad()
            for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
                mean.lerp_(weight.detach(), 0.1)
        if not batch % save_every:
            torch.save({f"my secret text {batch}": torch.zeros(32), "word": torch.zeros(4)}, "vectors.bin")
            Path("run").mkdir(exist_ok=True)
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**state, "done": batch, "rng": torch.get_rng_state()}, f"run/{batch:04}.pt")


def with_argparse():
    parser = argparse.ArgumentParser()
    if WAY not in ("seldom", "once"):
        parser.add_argument("--save-every", type=int, default=3000)
    if WAY == "path":
        parser.add_argument("--resume-from", dest="source", default="")
    elif WAY in ("warm start", "load"):
        parser.add_argument("--load", dest="source", default="")
    elif WAY != "by itself":
        parser.add_argument("--resume", action="store_true")
    train(**{"save_every": 30 if WAY == "seldom" else 8, **vars(parser.parse_args())})


def with_click():
    import click

    options = [click.Option(["--save-every"], default=1000), click.Option(["--resume"], is_flag=True)]
    click.Command("train", callback=train, params=options)()


def with_tyro():
    import tyro

    @dataclasses.dataclass
    class Saving:
        save_every: int = 1000
        resume: bool = False

    def main(saving: Saving):
        train(**vars(saving))

    tyro.cli(main)


def with_hydra():
    import hydra
    from hydra.core.config_store import ConfigStore

    ConfigStore.instance().store("settings", {"checkpoint": {"every": 1000, "resume": False}})
    hydra.main(None, "settings", None)(lambda given: train(given.checkpoint.every, given.checkpoint.resume))()


def with_fire():
    import fire

    fire.Fire(train)


def with_globals():
    for word in sys.argv[1:]:
        name, _, value = word[2:].partition("=")
        globals()[name] = type(globals()[name])(value)
    train(eval_interval, start == "resume")


if __name__ == "__main__":
    parsers = {"click": with_click, "tyro": with_tyro, "hydra": with_hydra, "fire": with_fire, "none": with_globals}
    parsers.get(PARSER, with_argparse)()
