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
ALWAYS += ("contexts", "stop tokens", "replies drawn apart", "objective", "ratio", "rewards and groups", "reference")
MORE = ("sentence-transformers==6.3.0", "torchdata==0.11.0", "ray[rllib]==2.61.0")
TWO_RANKS = ("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2")
VERL = (
    ("vanilla", "rloo", "seq-mean-token-mean"),
    ("dppo_tv", "grpo", "token-mean"),
    ("dppo_kl", "reinforce_plus_plus_baseline", "token-mean"),
    ("gspo", "grpo_vectorized", "seq-mean-token-mean"),
    ("sapo", "opo", "seq-mean-token-mean"),
    ("gpg", "gpg", "token-mean"),
    ("clip_cov", "reinforce_plus_plus", "token-mean"),
    ("kl_cov", "grpo", "seq-mean-token-sum"),
    ("geo_mean", "rloo_vectorized", "token-mean"),
    ("cispo", "grpo_passk", "token-mean"),
)


@dataclass(frozen=True)
class Configuration:
    words: tuple[str, ...]
    pins: tuple[str, ...] = ()
    resumes: bool = False
    python: Path | None = None
    derives: bool = True
    """Otherwise it is there for its objective alone."""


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
    **_each("trl-", "with_trl.py", "bnpo dr-grpo cispo sapo gspo vespo unscaled entropy rloo-kl", derives=False),
    **{
        f"verl-{loss}-{estimator}".replace("_", "-"): Configuration(
            ("with_verl.py", loss, estimator, reduction), python=ROOT / ".venv-verl/bin/python", derives=False
        )
        for loss, estimator, reduction in VERL
    },
}


def _run(name: str, scratch: Path) -> checking.Checked:
    own = CONFIGURATIONS[name]
    shutil.copytree(SCRIPTS, scratch, dirs_exist_ok=True)
    command = ["{python}", *own.words]
    entry = {"command": command, "derive": own.derives, "env": {"GLOO_SOCKET_IFNAME": "lo", "DS_ACCELERATOR": "cpu"}}
    if own.resumes:
        entry["resume"] = [*command, "--resume"]
    return checking.run(entry, own.python or overlays.interpreter(own.pins), scratch)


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
    rows = [_row(name, own) for name, own in results.items() if CONFIGURATIONS[name].derives]
    checking.rewrite_table("survey.md", [heading, *rows])
    objectives = [[name, own["checks"]["objective"]] for name, own in results.items() if "objective" in own["checks"]]
    checking.rewrite_table("survey.md", [["Configuration", "Objective, as measured"], *objectives])
    print(dict(Counter(own["verdict"] for own in results.values())))


if __name__ == "__main__":
    main(sys.argv[1:])
