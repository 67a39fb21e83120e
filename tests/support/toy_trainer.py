"""A standard-library trainer with every kind of state, which starts in milliseconds. Flags switch on faults and habits."""

import argparse
import hashlib
import json
import math
import os
import pickle
import random
import shutil
import socket
import subprocess
import sys
import time
import zlib
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path)
parser.add_argument("--stop", type=int)
parser.add_argument("--resume", action="store_true")
parser.add_argument("--save-every", type=int, default=1)
parser.add_argument("--ranks", type=int, default=1)
parser.add_argument("--with", dest="traits", default="")
options = parser.parse_args()
has, out = set(options.traits.split(",")).__contains__, options.out
codec = pickle if has("pickle") else json
DATA, BATCH = 4, 2


def dump(state):
    return pickle.dumps(state) if codec is pickle else json.dumps(state).encode()


def digest(weights):
    return hashlib.sha256(repr(weights).encode()).hexdigest()


def trace(event, **fields):
    if event == "publication" and has("never-publishes"):
        return
    with (out / "trace.jsonl").open("a") as file:
        file.write(json.dumps({"event": event, **fields}) + "\n")


def load():
    folder = max(out.glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))
    path = out / "checkpoint-1/state" if has("older-checkpoint") else folder / "state"
    path = Path((out / "latest").read_text()) if has("absolute-pointer") else out / "last" if has("last-copy") else path
    if has("lenient") and not (path.exists() and path.stat().st_size):
        return {}
    data = path.read_bytes()
    if has("checksum") and hashlib.sha256(data).hexdigest() != (folder / "sha256").read_text():
        sys.exit("checksum mismatch")
    if has("crc") and f"{zlib.crc32(data):08x} {zlib.crc32(data)}" != (folder / "crc").read_text():
        sys.exit("CRC mismatch")
    saved = codec.loads(data)
    if has("loses-half-the-ema"):
        saved["ema"][3:] = [0.0] * 3
    if has("inner-checksum") and saved.pop("digest") != digest(saved["model"]["w"]):
        sys.exit("corrupt weights")
    return saved


def save(state):
    folder = out / f"checkpoint-{state['step']}"
    if has("prunes-first"):
        shutil.rmtree(out / f"checkpoint-{state['step'] - 1}", ignore_errors=True)
    if has("atomic"):
        folder = out / "partial"
    folder.mkdir(exist_ok=True)
    if has("save-draws"):
        random.random()
    if has("save-moves-ema"):
        state["ema"] = [0.9 * value for value in state["ema"]]
    saved = {name: value for name, value in {**state, "rng": random.getstate()}.items() if not has(f"unsaved-{name}")}
    saved |= {"args": {name: str(value) for name, value in vars(options).items()}} if has("args") else {}
    saved |= {"opts": {"stop": options.stop}} if has("opts") else {}
    saved |= {"digest": digest(state["model"]["w"])} if has("inner-checksum") else {}
    saved |= {"wall_clock": time.time()} if has("clock") else {}
    data = dump(saved)
    if has("detached-writer"):
        subprocess.run(["tee", folder / "state"], input=data, stdout=subprocess.DEVNULL, start_new_session=True)
    else:
        (folder / "state").write_bytes(data)
    for rank in range(options.ranks) if has("rank-files") else ():
        (folder / f"rng-{rank}.json").write_text(json.dumps([rank, options.ranks]))
    if has("atomic"):
        folder = folder.rename(out / f"checkpoint-{state['step']}")
    (out / "latest").write_text(str(folder / "state"))
    if has("last-copy"):
        (out / "last").write_bytes(data)
    if has("checksum"):
        (folder / "sha256").write_text(hashlib.sha256(data).hexdigest())
    if has("crc"):
        (folder / "crc").write_text(f"{zlib.crc32(data):08x} {zlib.crc32(data)}")
    if has("torn") and state["step"] == 3:
        (folder / "extra.safetensors").write_bytes(b"\x40\0\0\0\0\0\0\0{")
    if has("keep-one") and state["step"] > 1:
        shutil.rmtree(out / f"checkpoint-{state['step'] - 1}", ignore_errors=True)


if has("port"):
    listener = socket.create_server(("127.0.0.1", int(os.environ["TOY_PORT"])))
    time.sleep(0.3)
random.seed(os.urandom(8) if has("unseeded") else 0)
state = {
    "model": {"w": [random.uniform(0.5, 1) for _ in range(6)]},
    "optimizer": {"momentum": [0.0] * 6},
    "scheduler": {"ticks": 0},
    "cursor": {"epoch": 0, "offset": 0},
    "kl_coefficient": 0.1,
    "step": 0,
}
if has("ema"):
    state["ema"] = [math.nan if has("nan-ema") else 0.5] * 6
if has("log-std"):
    state["model"]["log_std"] = [math.nan] * 6
if has("causal"):
    state["model"]["attn_bias"] = [0.0, -math.inf] * 3
if has("initial-weights-file"):
    if not options.resume:
        (out / "init").write_bytes(dump(state["model"]))
    state["model"] = codec.loads((out / "init").read_bytes())
if options.resume:
    if has("crash"):
        raise RuntimeError("cannot resume")
    if has("hang"):
        time.sleep(600)
    if has("idle"):
        sys.exit(0)
    saved = {} if has("restart") and not has("checksum") else load()
    saved = {} if has("restart") else saved
    state |= {name: saved[name] for name in state if name in saved and not has(f"unloaded-{name}")}
    at_epoch_end = state["cursor"]["offset"] == 0
    if "rng" in saved and not has("unloaded-rng") and not (has("epoch-end") and at_epoch_end):
        random.setstate((saved["rng"][0], tuple(saved["rng"][1]), saved["rng"][2]))
first = state["step"]
stop = 3 if has("ignores-stop") else options.stop
trace("publication", update=first, version=first, digest=digest(state["model"]["w"]))

while state["step"] < stop:
    weights, momentum, cursor = state["model"]["w"], state["optimizer"]["momentum"], state["cursor"]
    version = max(state["step"] - 1, 0) if has("lagging") else state["step"]
    gap = 0.031 if has("logprob-gap") else 0.029
    claim = {"update": state["step"] + 1, "version": version + 7 * has("unpublished")}
    claim |= {"epoch": cursor["epoch"] * (not has("repeats-prompts")), "prompt_id": cursor["offset"]}
    for prompt in range(cursor["offset"], cursor["offset"] + BATCH) if has("draws") else ():
        for _ in range(1 + has("draws-twice")):
            trace("draw", update=claim["update"], epoch=cursor["epoch"], prompt_id=prompt)
        if prompt != cursor["offset"] and not has("loses-prompts"):
            trace("drop", update=claim["update"], epoch=cursor["epoch"], prompt_id=prompt)
    trace("sample", **claim, tokens=[1], rollout_logprobs=[-1.0], trainer_logprobs=[-1.0 - gap])
    names = list({"alpha", "beta", "gamma", "delta", "epsilon"}) if has("set-order") else "abcde"
    rate = 0.0 if has("frozen") else 0.1 * (1 - state["scheduler"]["ticks"] / (stop if has("schedule-by-stop") else 20))
    for i in range(6):
        gradient = (
            weights[i] * state["kl_coefficient"] + random.gauss(0, 1) + cursor["offset"] + ord(names[i % 5][0]) / 100
        )
        momentum[i] = 0.9 * momentum[i] + gradient * (options.ranks if has("sums-over-ranks") else 1)
        weights[i] -= rate * momentum[i] + (
            1e-9 * os.urandom(1)[0] / 255 + 1e-12 * (time.time() % 1) if has("noisy") else 0
        )
    weights[0] += float("nan") if has("nan") else 1e-15 if has("last-bits") and options.resume else 0
    cursor["epoch"], cursor["offset"] = divmod(cursor["epoch"] * DATA + cursor["offset"] + BATCH, DATA)
    state["step"] += 1
    if has("normaliser"):
        state["model"]["obs_rms.mean"] = [random.random() for _ in range(6)]
    state["scheduler"]["ticks"] += 1
    state["kl_coefficient"] *= 1.5
    trace("update", update=state["step"], digest=digest(weights))
    trace("publication", update=state["step"], version=state["step"], digest=digest(weights))
    if has("counts-per-process") and state["step"] == stop < 3:
        state["scheduler"]["ticks"] = state["step"] - first
    if state["step"] == stop or not (has("saves-at-stop") or state["step"] % options.save_every):
        save(state)
if has("saves-again"):
    save(state)
