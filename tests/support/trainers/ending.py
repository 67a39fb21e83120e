"""A loop that ends after three updates, in one of several ways. Usage: ending.py KIND

It is meant to be run where its exit status is lost.
"""

import multiprocessing
import os
import signal
import sys
import threading

import torch

kind = sys.argv[1]


def train():
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(60 if kind == "skips" else 3):
        loss = model(torch.randn(4, 4)).square().mean()
        if step < 3:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    if kind in ("raises", "thread", "child"):
        sys.excepthook = lambda *_: None
        raise ValueError("a secret")
    if kind == "exits":
        sys.exit(3)
    if kind == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "evaluates":
        for _ in range(60):
            model.eval()(torch.randn(4, 4))
        sys.exit(0)


if kind in ("thread", "child"):
    worker = (threading.Thread if kind == "thread" else multiprocessing.get_context("fork").Process)(target=train)
    worker.start()
    worker.join()
else:
    train()
