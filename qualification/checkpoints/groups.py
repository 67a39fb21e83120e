"""Tells weights, optimizer, scheduler, RNG and cursor apart: by a known layout, then by structure, then by name.

Every role says which of these it rests on. Only a layout can call a key a log or a stamp.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from qualification.checkpoints.layouts import Layout, at_end
from qualification.checkpoints.summary import Summary

STATE_GROUPS = ("weights", "critic", "optimizer", "scheduler", "rng", "cursor")

# A container that has one of these members is, as a whole, of that group.
_TELLING_MEMBERS = {
    **dict.fromkeys(("param_groups", "growth_interval", "_growth_tracker"), "optimizer"),
    **dict.fromkeys(("base_lrs", "_last_lr", "lr_decay_style"), "scheduler"),
    **dict.fromkeys(("bit_generator", "torch_rng_state"), "rng"),
    **dict.fromkeys(("_num_yielded", "_sampler_iter_yielded", "_snapshot_step"), "cursor"),
}
_GENERATOR_STATES = {("uint8", (5056,)), ("int64", (625,)), ("uint32", (624,)), ("int64", (624,))}
_WORDS = {
    "scheduler": {"scheduler", "schedulers", "sched", "schedule", "lrs"},
    "rng": {"rng", "rngs", "prng", "random", "generator", "seed"},
    "optimizer": {"optimizer", "optimizers", "optimiser", "optim", "opt", "adam", "adamw", "sgd", "scaler"}
    | {"momentum", "velocity", "moment", "moments", "mom", "master"},
    "cursor": {"cursor", "dataloader", "loader", "sampler", "dataset", "epoch", "offset", "position", "pos", "order"}
    | {"consumed", "index"},
    "critic": {"critic", "vf", "valuehead", "vhead"},
    "weights": {"model", "models", "weight", "weights", "bias", "param", "params", "parameters", "policy", "actor"}
    | {"net", "network", "module", "statedict", "theta", "w", "b", "adapter", "lora", "safetensors"},
    "other": {"args", "config", "cfg", "hparams", "hyper", "history", "log", "logs", "metrics", "loss", "losses"}
    | {"replay", "buffer", "ema", "ref", "reference", "reward", "rewards", "time", "stats"},
}
_WHOLE_NAMES = {
    **dict.fromkeys(("m", "v", "mu", "nu", "exp_avg", "exp_avg_sq", "square_avg", "momentum_buffer"), "optimizer"),
    **dict.fromkeys(("lr", "learning_rate"), "scheduler"),
    **dict.fromkeys(("value", "value_model", "value_fn", "value_net", "value_function"), "critic"),
}
_PARAMETER = re.compile(r"(?:^|[./])(?:weight|bias)$")
_FILE_NAME = re.compile(r"\.(?:pt|pth|bin|ckpt|pkl|pickle|npy|npz|json|jsonl|yaml|yml|safetensors|tar|txt)$")
_MIXED_FILE = re.compile(rf"{_FILE_NAME.pattern}(?<!safetensors)")


class Role(NamedTuple):
    group: str
    basis: Literal["plan", "layout", "structure", ""] = ""
    """Without one, the group is a guess from the key's name, which may label a difference and never excuses one."""


def classify(summaries: Mapping[str, Summary], layouts: Iterable[Layout]) -> dict[str, Role]:
    known = [
        (at_end(key), group) for layout in layouts if layout.is_in(summaries) for key, group in layout.groups.items()
    ]
    containers, roles = _containers(summaries), {}
    for key, summary in summaries.items():
        if known and (group := next((group for pattern, group in known if pattern.search(key)), "")):
            roles[key] = Role(group, "layout")
        elif containers and (group := _by_structure(key, summary, containers)):
            roles[key] = Role(group, "structure")
        else:
            roles[key] = Role(_by_name(key, summary))
    # Where nothing is named as weights, the floating-point tensors that nothing else claims are the weights.
    named = any(role.group == "weights" and summaries[key].floating for key, role in roles.items())
    for key in (key for key, role in roles.items() if not role.group):
        roles[key] = Role("weights" if summaries[key].floating_array and not named else "other")
    return roles


def _containers(summaries: Mapping[str, Summary]) -> dict[tuple[str, ...], str]:
    found = {}
    for key, summary in summaries.items():
        parts = tuple(key.split("/"))
        for depth, part in enumerate(parts):
            if part in _TELLING_MEMBERS:
                found[parts[:depth]] = _TELLING_MEMBERS[part]
        if (summary.dtype, summary.shape) in _GENERATOR_STATES:
            # Python's and NumPy's states are tuples, with the words second.
            found[parts[:-1] if parts[-1] == "1" else parts] = "rng"
    return found


def _by_structure(key: str, summary: Summary, containers: Mapping[tuple[str, ...], str]) -> str:
    parts = tuple(key.split("/"))
    for depth in range(len(parts), -1, -1):
        if not (group := containers.get(parts[:depth])):
            continue
        # A mapping that holds everything, side by side, does not take its group from one member.
        member = parts[depth] if depth < len(parts) and parts[depth] not in _TELLING_MEMBERS else ""
        is_model_tensor = summary.floating and (
            _roles(member) & {"weights", "critic"} or (group != "optimizer" and summary.elements > 4)
        )
        if not is_model_tensor:
            return group
    return ""


@functools.lru_cache(maxsize=1 << 16)
def _roles(part: str) -> frozenset[str]:
    """What one component of a key suggests. Of a dotted parameter name, only the start can name a group."""
    name = _FILE_NAME.sub("", part) if _FILE_NAME.search(part) else part.partition(".")[0]
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    words = re.findall(r"[a-z]+", name)
    tokens = {*words, *map("".join, itertools.pairwise(words))}
    roles = {group for group, vocabulary in _WORDS.items() if tokens & vocabulary}
    if name in _WHOLE_NAMES:
        roles = {_WHOLE_NAMES[name]}
    elif "{step" in part or (_FILE_NAME.search(part) and re.search(r"(?:step|epoch|iter|update)\w*[=_-]?\d", name)):
        roles -= {"cursor"}  # A file is named for its step, whatever it holds.
    return frozenset(roles | ({"weights"} if part.endswith(".safetensors") else set()))


def _by_name(key: str, summary: Summary) -> str:
    parts = key.split("/")
    roles = [_roles(part) for part in parts]
    parameter = summary.floating and bool(_PARAMETER.search(key))
    numeric_state = parameter or (summary.floating and summary.elements > 4)
    # Such as `log_std` or `reward_head` in a state dict. A file named `model.pt` may hold anything.
    in_a_model = len(parts) > 1 and "weights" in roles[-2] and not _MIXED_FILE.search(parts[-2])
    parameter_like = parameter or (in_a_model and summary.floating and summary.shape is not None)
    for part, found in zip(parts, roles, strict=True):
        for group in ("scheduler", "rng", "optimizer", "cursor", "other"):
            inside_a_name = parameter_like and part is parts[-1] and group == "other"
            if group in found and not inside_a_name and not (numeric_state and group in ("scheduler", "rng", "cursor")):
                return group
    if summary.shape is None and not summary.floating:
        return ""
    # Below the top, `value` is a layer of attention.
    if any(
        "critic" in found and (depth == 0 or not parts[depth].startswith("value.")) for depth, found in enumerate(roles)
    ):
        return "critic"
    return "weights" if parameter or any("weights" in found for found in roles) else ""
