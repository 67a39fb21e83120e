"""Finds the command that a project trains with: in its README, a launch script, a TRL configuration or a script."""

import posixpath
import re
from collections.abc import Collection

from qualification.scaffold import documented, scripts, started
from qualification.scaffold.sources import Texts

Command = list[str]

TRL_KINDS = ("sft", "dpo", "grpo", "kto", "rloo", "reward")
_LAUNCHES = re.compile(
    rf"^[^#\n]*\b(?:torchrun|accelerate launch|deepspeed |trl (?:{'|'.join(TRL_KINDS)})|main_ppo)", re.MULTILINE
)
_SUBMITS_OR_INSTALLS = re.compile(
    r"^[^#\n]*\b(?:sbatch|srun|salloc|docker|kubectl|ssh|(?:pip3?|conda|apt|apt-get|poetry) install|uv (?:sync|venv))\b",
    re.MULTILINE,
)
_DOES_NOT_START_AFRESH = re.compile(r"-h|--(?:help|eval|(?:eval|test).only|(?:from.)?resume[\w-]*)(?:=.*)?")


def _trl_kind(name: str, text: str) -> str:
    if not name.endswith((".yaml", ".yml")):
        return ""
    keys = set(re.findall(r"^(\w+):", text, re.MULTILINE))
    if "model_name_or_path" not in keys or not keys & {"dataset_name", "datasets"}:
        return ""
    for kind in TRL_KINDS:
        if kind in re.findall("[a-z]+", name.lower()):
            return kind
    if "reward_funcs" in keys:
        return "grpo"
    return "dpo" if "beta" in keys else "sft"


def _is_launch_script(name: str, programs: Collection[str], texts: Texts) -> bool:
    if not name.endswith(".sh") or scripts.has_other_job(name) or _SUBMITS_OR_INSTALLS.search(texts[name]):
        return False
    own = started.by_shell(name, texts)
    if any(script in programs or scripts.is_named_for_training(script) for script in own):
        return True
    # A launcher also starts evaluations.
    return bool(_LAUNCHES.search(texts[name])) and not (own and all(map(scripts.has_other_job, own)))


def _trains(command: Command, programs: Collection[str], texts: Texts) -> bool:
    folder, words = started.without_env(command)
    own = started.by_command(command, texts)
    if words[0] == "trl":
        configurations = (posixpath.join(folder, word) for word in words if word.endswith((".yaml", ".yml")))
        are_there = all(posixpath.normpath(name) in texts for name in configurations)
        return len(words) > 2 and words[1] in TRL_KINDS and are_there
    if own and started.console_script(words[0], texts):
        # One program may have a subcommand for each job.
        return any(map(scripts.is_named_for_training, words[:2])) or scripts.trains(texts[own])
    # A library may run the loop for a script that only its name gives away.
    return own in programs or bool(own and own.endswith(".py") and scripts.is_named_for_training(own))


def _starts_afresh(command: Command) -> bool:
    files = [word for word in command if word.endswith((".py", ".yaml", ".yml"))]
    return not any(map(_DOES_NOT_START_AFRESH.fullmatch, command)) and not any(map(scripts.has_other_job, files))


def find(texts: Texts) -> tuple[list[Command], list[Command]]:
    """The commands that should run as they are, the likeliest first; and those that lack arguments."""
    programs = scripts.find(texts)
    shells = [name for name in texts if _is_launch_script(name, programs, texts)]
    shown = [command for command in documented.commands(texts) if _trains(command, {*programs, *shells}, texts)]
    shown.sort(key=lambda command: scripts.is_on_the_side(started.by_command(command, texts) or ""))

    by_file = {name: ["bash", name] for name in sorted(shells, key=scripts.unlikeliness)}
    for name, text in texts.items():
        if (kind := _trl_kind(name, text)) and not scripts.has_other_job(name):
            by_file[name] = ["trl", kind, "--config", name]
    lacking = []
    for name in sorted(programs, key=scripts.unlikeliness):
        arguments = scripts.needed_arguments(texts[name])
        if arguments is None:
            lacking.append(scripts.started(name, texts))
        else:
            by_file[name] = [*scripts.started(name, texts), *arguments]

    ready = [*filter(_starts_afresh, shown), *(by_file[name] for name in sorted(by_file, key=scripts.is_on_the_side))]
    return [list(command) for command in dict.fromkeys(map(tuple, ready))], lacking
