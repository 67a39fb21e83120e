"""Runs qualify on the named configurations, or on all, and rewrites the table in the docs."""

import re
import shutil
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import checking, overlays
from benchmarks.timing import ROOT

RESULTS, SCRIPTS = ROOT / "benchmarks/results/survey.json", Path(__file__).with_name("scripts")
ALWAYS = ("finite values", "parameters learn", "gradients cleared", "repeatable", "files untouched")
ALWAYS += ("seeds all it draws", "processes", "learning goes on", "network closed")
MORE = ("sentence-transformers==6.3.0", "torchdata==0.11.0", "ray[rllib]==2.61.0")
TWO_RANKS = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2")


@dataclass(frozen=True)
class Configuration:
    words: tuple[str, ...]
    pins: tuple[str, ...] = ()
    resumes: bool = False


def _each(prefix: str, script: str, names: str, **options: Any) -> dict[str, Configuration]:
    return {prefix + name: Configuration((script, name), **options) for name in names.split()}


CONFIGURATIONS = {
    **_each("trl-", "with_trl.py", "sft sft-dora sft-packing sft-dft dpo dpo-synced kto reward"),
    **_each("trl-", "with_trl.py", "grpo grpo-gpt2 grpo-reused rloo"),
    **_each(
        "trainer-",
        "with_transformers.py",
        "qwen3 gemma3 mixtral bert-masked bert-classes modernbert-tokens t5 vit stream smoothed adafactor",
    ),
    **_each("peft-", "with_transformers.py", "lora-classes pissa prompt-tuning prefix-tuning"),
    **_each("sentences-", "with_sentences.py", "ranking similarity distinct", pins=MORE),
    **_each("", "with_loops.py", "lightning lightning-accumulating lightning-by-steps accelerate"),
    "deepspeed": Configuration((*TWO_RANKS, "with_loops.py", "deepspeed")),
    **_each("", "with_loops.py", "torchdata datasets-stream", pins=MORE, resumes=True),
    "torchtune": Configuration(("with_torchtune.py",), ("torchtune==0.6.1", "torchao==0.10.0"), resumes=True),
    **_each("baselines-", "with_loops.py", "ppo dqn"),
    **_each("", "with_loops.py", "rllib", pins=MORE),
}


def _run(name: str, scratch: Path) -> checking.Checked:
    own = CONFIGURATIONS[name]
    shutil.copytree(SCRIPTS, scratch, dirs_exist_ok=True)
    command = ["{python}", *own.words]
    entry = {
        "command": command,
        "env": {"GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"},
    }
    return checking.run(
        entry | ({"resume": [*command, "--resume"]} if own.resumes else {}), overlays.interpreter(own.pins), scratch
    )


def _row(name: str, result: dict[str, Any]) -> list[str]:
    checks = [own for own in result["checks"] if own not in ALWAYS]
    twins = len(re.findall("`.*?`", result["checks"].get("derived twins", "")))
    checks = [f"{twins} twin{'s' * (twins > 1)}" if own == "derived twins" else own for own in checks]
    findings = sorted(
        {f"`{rule.removeprefix('training.')}`" + " (warns)" * (how == "warn") for rule, how, _ in result["findings"]}
    )
    return [name, ", ".join(checks), result["verdict"], ", ".join(findings)]


def main(names: list[str]) -> None:
    results = checking.measure(RESULTS, CONFIGURATIONS, names, _run)
    heading = ["Configuration", "Checks that ran", "Verdict", "Findings"]
    checking.rewrite_table("survey.md", [heading, *(_row(name, own) for name, own in results.items())])
    print(dict(Counter(own["verdict"] for own in results.values())))


if __name__ == "__main__":
    main(sys.argv[1:])
