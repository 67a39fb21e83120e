"""Stands in for a launch, so that a recipe's arguments can be read and nothing trains.

As a program (`intercept.py NAME ARGUMENT...`) it is a launcher such as sbatch. Installed by bootstrap.py, it
stops Python launchers and the plan's named calls. $QUALIFY_INTERCEPT holds its settings.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

SETTINGS = json.loads(os.environ.get("QUALIFY_INTERCEPT", "{}"))
LAUNCHER_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "ray.scripts.scripts": "ray",
    "accelerate.commands.launch": "accelerate",
}
parsed: dict[str, Any] = {}


def plain(value: Any, depth: int = 0) -> Any:
    if isinstance(value, argparse.Namespace) or (dataclasses.is_dataclass(value) and hasattr(value, "__dict__")):
        value = dict(vars(value))
    if depth < 8 and isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if depth < 8 and isinstance(value, (list, tuple)):
        return [plain(item, depth + 1) for item in value[:100]]
    return value if value is None or isinstance(value, (bool, int, float, str)) else str(value)[:200]


def record(launcher: str, argv: list[str], **more: Any) -> None:
    env = {name: os.environ[name] for name in SETTINGS["variables"] if name in os.environ}
    name = os.path.join(SETTINGS["folder"], f"{time.time_ns():020}-{os.getpid()}")
    with open(name, "w") as file:
        json.dump({"launcher": launcher, "argv": argv, "env": env, "cwd": os.getcwd(), **more}, file)
    os.rename(name, name + ".json")


def leave() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def batch_script(argv: list[str]) -> tuple[str, list[str]]:
    """The text of sbatch's script, from a file or from standard input, and its arguments."""
    for index, word in enumerate(argv):
        if not word.startswith("-") and os.path.isfile(word):
            with open(word, errors="replace") as file:
                text = file.read(1 << 20)
            if text.startswith("#!"):
                return text, argv[index + 1 :]
    return ("" if any(word.startswith("--wrap") for word in argv) else sys.stdin.read(1 << 20)), []


def as_program(name: str, argv: list[str]) -> int:
    if name != "sbatch":
        record(name, argv)
        return 0
    script, arguments = batch_script(argv)
    record(name, argv, directives=[line[7:].strip() for line in script.splitlines() if line.startswith("#SBATCH")])
    print("1" if "--parsable" in argv else "Submitted batch job 1", flush=True)
    if not (script and SETTINGS["follow_batch"]):
        return 0
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "localhost", "SLURM_SUBMIT_DIR": os.getcwd(), **os.environ}
    return subprocess.run(
        ["bash", "-c", script, "batch", *arguments], env=job, stdout=sys.stderr, check=False
    ).returncode


def stand_in(call: str) -> Any:
    def stop(*arguments: Any, **named: Any) -> None:
        values = dict(parsed)
        for argument in (*map(plain, arguments), plain(named)):
            values.update(argument if isinstance(argument, dict) else {})
        record(call, sys.argv[1:], values=values)
        leave()

    return stop


def replace_call(call: str, path: list[str], module: Any) -> None:
    """`path` leads from the module to the call, if this is the module that offers it."""
    owner = module
    for name in path[:-1]:
        owner = getattr(owner, name, None)
    if hasattr(owner, path[-1]):
        setattr(owner, path[-1], stand_in(call))


def remember_parsing() -> None:
    """So that defaults count too, and not only what was typed."""
    parse = argparse.ArgumentParser.parse_known_args

    def parse_known_args(*arguments: Any, **named: Any) -> Any:
        result = parse(*arguments, **named)
        parsed.update(plain(result[0]) if isinstance(result[0], argparse.Namespace) else {})
        return result

    argparse.ArgumentParser.parse_known_args = parse_known_args  # type: ignore[method-assign]


def install(after_import: Callable[[str, Callable[[Any], None]], None]) -> None:
    with open("/proc/self/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]]
    while words and words[0].startswith("-") and words[0] not in ("-m", "-c"):
        del words[: 2 if words[0] in ("-W", "-X", "--check-hash-based-pycs") else 1]
    module = words[1] if words[:1] == ["-m"] and words[1:] else ""
    name = LAUNCHER_MODULES.get(module, module) or os.path.basename("".join(words[:1]))
    if name in SETTINGS["programs"]:  # Started by its full path, or with -m, where the PATH has no say.
        record(name, words[2 if module else 1 :])
        leave()
    if SETTINGS["calls"]:
        remember_parsing()
    for call in SETTINGS["calls"]:
        parts = call.split(".")
        for length in range(1, len(parts)):  # Any of these may be the module.
            after_import(".".join(parts[:length]), functools.partial(replace_call, call, parts[length:]))


if __name__ == "__main__":
    sys.exit(as_program(sys.argv[1], sys.argv[2:]))
