"""The adapter that TrainParity asks for, for a case's train.py in the working folder.

TrainParity wants a command that stops at a given step and leaves one checkpoint file. The scripts have no such option,
so this file, run as that command, ends them and packs up what they saved.
"""

import os
import runpy
import sys
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook


class Case:
    name = "case"
    split_step, total_step = (int(os.environ[name]) for name in ("SPLIT", "TOTAL"))

    def command(self, plan: Any) -> list[str]:
        return [sys.executable, __file__, str(plan.run_dir), str(plan.end_step), str(plan.resume_from or "")]

    def checkpoint_path(self, run_dir: Path) -> Path:
        return run_dir / "checkpoint.pt"

    def observe_checkpoint(self, path: Path) -> dict[str, object]:
        return {key: value for key, value in torch.load(path).items() if key != "files"}


def train(folder: Path, stop: int, start: str) -> None:
    out, saved = folder / "out", torch.load(start) if start else {"step": 0, "files": {}}
    for name, data in saved["files"].items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_bytes(data)

    def before_step(optimizer: Any, *_: Any) -> None:
        if saved["step"] == stop:
            files = {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}
            weights = [own.detach() for group in optimizer.param_groups for own in group["params"]]
            state = {"step": stop, "files": files, "model": weights, "optimizer": optimizer.state_dict()["state"]}
            torch.save(state, folder / "checkpoint.pt")
            os._exit(0)
        saved["step"] += 1

    register_optimizer_step_pre_hook(before_step)
    sys.argv = ["train.py", "--out", str(out), *["--resume"] * bool(start)]
    runpy.run_path("train.py", run_name="__main__")


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
