"""What GPU runs do and CPU runs do not. Usage: habits.py HABIT DEVICE [summed] [halves] [resume]"""

import sys

import torch

habit, device, *more = sys.argv[1:]
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv1d(64, 64, 3, padding=1), torch.nn.Tanh(), torch.nn.Linear(32, 32)).to(device)
optimizer = torch.optim.Adam(model.parameters(), capturable=habit == "graph")
data, places = torch.randn(30, 8, 64, 32).to(device), torch.randint(4, (64,)).to(device)
inputs, start = data[0].clone(), 0
if "resume" in more:
    start, weights, moments = torch.load("state.pt")
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)


def update():
    for part in inputs.chunk(2 if "halves" in more else 1):
        errors = model(part) - part
        if habit == "atomics":
            errors = torch.zeros_like(errors).index_add(1, places, errors)
        (errors.square().sum() / inputs.numel() * (4 if "summed" in more else 1)).backward()
    optimizer.step()


if habit == "graph":
    with torch.cuda.stream(torch.cuda.Stream()):  # A capture needs a warm-up on another stream.
        torch.cuda.synchronize()
        update()
        torch.cuda.synchronize()
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        update()
for step in range(start, len(data)):
    inputs.copy_(data[step])
    if habit == "graph":
        graph.replay()
    else:
        optimizer.zero_grad()
        update()
    torch.save((step + 1, model.state_dict(), optimizer.state_dict()), "state.pt")
