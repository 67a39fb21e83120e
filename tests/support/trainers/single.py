"""Healthy loops with habits that look like faults. Usage: single.py KIND [OUT [--resume]]"""

import copy
import sys
from pathlib import Path

import torch
from common import network, rows, tell
from torch import nn
from torch.utils.checkpoint import checkpoint

mse = nn.functional.mse_loss


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(8, 8).requires_grad_(False)
        self.down, self.up = nn.Linear(8, 2, bias=False), nn.Linear(2, 8, bias=False)
        nn.init.zeros_(self.up.weight)
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
        self.body = network(0.1)
        self.average = copy.deepcopy(self.body)

    def forward(self, x):
        x = self.base(x) + self.up(self.down(x))
        x = self.experts[0](x) + self.experts[1](x[:0]).sum()
        return checkpoint(self.body, x, use_reentrant=True) + checkpoint(self.body, x, use_reentrant=False)


class Subclass(torch.optim.AdamW):
    def step(self, closure=None):
        return super().step(closure)


def odd():
    model = Odd()
    matrices, others = ([own for own in model.parameters() if (own.dim() > 1) == flag] for flag in (True, False))
    optimizers = [Subclass(matrices, 1e-2), torch.optim.SGD(others, 1e-2, momentum=0.9)]
    schedules = [torch.optim.lr_scheduler.LambdaLR(own, lambda step: min(step / 3, 1)) for own in optimizers]

    def update(x, y):
        for half in zip(x.chunk(2), y.chunk(2), strict=True):
            (mse(model(x=half[0]), half[1]) / 2).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        for own in (*optimizers, *schedules):
            own.step()
        model.zero_grad(set_to_none=False)
        with torch.no_grad():
            for average, own in zip(model.average.parameters(), model.body.parameters(), strict=True):
                average.lerp_(own, 0.1)
            model(rows().tensors[0])

    return model, [*optimizers, *schedules], update


def turns():
    model = nn.ModuleDict({"actor": network(), "critic": network()})
    actor, critic = (torch.optim.Adam(own.parameters(), 1e-2) for own in model.values())

    def update(x, y):
        critic.zero_grad()
        mse(model.critic(x), y).backward()
        critic.step()
        actor.zero_grad()
        model.critic(x * model.actor(x)).mean().backward()
        actor.step()

    return model, [actor, critic], update


def closure():
    model = network()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=3)

    def update(x, y):
        def loss():
            optimizer.zero_grad()
            (value := mse(model(x), y)).backward()
            return value

        optimizer.step(loss)

    return model, [optimizer], update


def scaled(fused=False):
    model = network(0.1)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18)  # The first steps overflow.

    def update(x, y):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = mse(model(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return model, [optimizer, scaler], update


def masters():
    model = network().bfloat16()
    copies = [own.detach().float().requires_grad_() for own in model.parameters()]
    optimizer = torch.optim.AdamW(copies, 1e-2)

    def update(x, y):
        model.zero_grad()
        mse(model(x.bfloat16()).float(), y).backward()
        for own, master in zip(model.parameters(), copies, strict=True):
            master.grad = own.grad.float()
        optimizer.step()
        for own, master in zip(model.parameters(), copies, strict=True):
            own.data.copy_(master)

    return model, [optimizer], update


def plain(dtype=torch.float32, rate=1e-2, compiled=False, parts=1, mean=True):
    model = network(0.1).to(dtype)
    optimizer, graphs = torch.optim.AdamW(model.parameters(), rate), []

    def backend(graph, inputs):
        graphs.append(graph)
        print(f"state graph {len(graphs)}")
        return graph

    call = torch.compile(model, backend=backend, fullgraph=True) if compiled else model

    def update(x, y):
        for part, targets in zip(x.chunk(parts), y.chunk(parts), strict=True):
            (mse(call(part.to(dtype)).float(), targets) / (parts if mean else 1)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return model, [optimizer], update


KINDS = {
    **{kind.__name__: kind for kind in (odd, turns, closure, scaled, masters, plain)},
    "fused": lambda: scaled(fused=True),
    "compiled": lambda: plain(compiled=True),
    "rounded": lambda: plain(torch.bfloat16, 1e-7),
    "accumulated": lambda: plain(parts=4),
    "summed": lambda: plain(parts=4, mean=False),
    "faster": lambda: plain(rate=2e-2),
    "halted": lambda: plain(rate=0.0),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    model, parts, update = KINDS[sys.argv[1]]()
    out, step = Path(sys.argv[2]) if sys.argv[2:] else None, 0
    if "--resume" in sys.argv and (saved := sorted(out.glob("step-*.pt"))):
        step, rng, *states = torch.load(saved[-1])
        torch.set_rng_state(rng)
        for part, state in zip((model, *parts), states, strict=True):
            part.load_state_dict(state)
    for x, y in list(zip(*(own.split(4) for own in rows().tensors), strict=True))[step:]:
        update(x, y)
        tell(model)
        step += 1
        if out:
            out.mkdir(exist_ok=True)
            states = [part.state_dict() for part in (model, *parts)]
            torch.save([step, torch.get_rng_state(), *states], out / f"step-{step:03}.pt")
            for old in sorted(out.glob("step-*.pt"))[:-2]:
                old.unlink()
