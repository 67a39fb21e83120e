"""A trainer that does next to nothing, and writes much. Usage: large_trainer.py OUT STOP KEYS SAMPLES"""

import json
import sys
from pathlib import Path
from typing import Any

out, (stop, keys, samples) = Path(sys.argv[1]), map(int, sys.argv[2:])
out.mkdir(parents=True, exist_ok=True)
state: dict[str, Any] = {"step": 0, "model": {f"layer{number}.weight": 1 + number / 7 for number in range(keys)}}
if saved := sorted(out.glob("step-*.json")):
    state = json.loads(saved[-1].read_text())
scores = [-round(1 + number / 977, 4) for number in range(470)]
while state["step"] < stop:
    state = {"step": state["step"] + 1, "model": {key: 0.93 * value for key, value in state["model"].items()}}
    (out / f"step-{state['step']}.json").write_text(json.dumps(state))
    rest = json.dumps({"tokens": list(range(470)), "rollout_logprobs": scores, "trainer_logprobs": scores})[1:]
    with (out / "trace.jsonl").open("a") as file:
        for number in range(samples):
            file.write(f'{{"event": "sample", "update": {state["step"]}, "reward": {number / 4}, {rest}\n')
        file.write(json.dumps({"event": "update", "update": state["step"]}) + "\n")
