"""Real prompts: JSON Lines of prompts and labels, the model's tokenizer, and a reward on the response's text."""

import codecs
import datetime
import functools
import importlib
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qualification.reference.config import ModelConfig
from qualification.reference.training.settings import Settings
from qualification.reference.training.task import Task
from qualification.rewards import mathematics
from qualification.rewards.mathematics.catalog import kind_of
from qualification.rewards.mathematics.prompts import prompt
from qualification.rewards.proof import judges
from qualification.rewards.proof.prompts import prover
from qualification.rewards.proof.reward import Grader

Row = dict[str, Any]
Reward = Callable[[list[str], Row], list[float]]
"""Of one prompt's responses."""

MAX_ROWS = 10_000
JUDGE_HEALTH_SECONDS = 120
# sysexits.h: a failure that is not the program's own, and may pass. A campaign counts it as a lost phase.
TEMPORARY_FAILURE = 75


def read_rows(path: Path) -> list[Row]:
    with path.open("rb") as raw:
        wide = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with path.open(encoding="utf-16" if wide else "utf-8-sig") as file:
        rows = (json.loads(text) for line in file if (text := line.lstrip("\ufeff").strip()))
        return [
            {key.lower(): value for key, value in row.items()} | row
            for row, _ in zip(rows, range(MAX_ROWS), strict=False)
        ]


def chat_template(folder: Path) -> Callable[[list[Any]], str]:
    import jinja2.sandbox  # torch itself needs it.

    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    separate = folder / "chat_template.jinja"
    source = separate.read_text(encoding="utf-8") if separate.exists() else settings.get("chat_template")
    if not isinstance(source, str):
        raise SystemExit(f"{folder} has no chat template")
    special = {k: v.get("content") if isinstance(v, dict) else v for k, v in settings.items() if k.endswith("_token")}
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # A template may print today's date, which would differ between the arms.
    environment.globals.update(special, strftime_now=datetime.date(2026, 1, 1).strftime, add_generation_prompt=True)
    template = environment.from_string(source)
    return lambda messages: template.render(messages=messages)


def has_label(response: str, label: object) -> float:
    """As a whole word or number: 7 is not in 17, -7 or 7.5."""
    return float(bool(re.search(rf"(?<![\w.-]){re.escape(str(label).strip())}(?!\w|\.\d)", response, re.IGNORECASE)))


def _proof_reward(settings: Settings) -> Reward:
    """The judges decode greedily, since a reward that varies would make no run repeatable."""
    urls, model = (settings.judge.split(","), "") if settings.judge else judges.discover(os.environ)
    pool = judges.Judges(
        urls,
        settings.judge_model or model,
        os.environ.get("JUDGE_API_KEY", "EMPTY"),
        {"temperature": 0, "seed": settings.seed},
    )
    log = os.environ.get("PROOF_JUDGE_LOG_JSONL_PATH", "")
    grader = Grader(
        pool, settings.proof_alpha, settings.proof_beta, zero_incorrect_groups=settings.zero_groups, log=log
    )
    wait = functools.cache(lambda: pool.wait_until_healthy(JUDGE_HEALTH_SECONDS))
    return lambda responses, row: wait() or grader.rewards(row["problem"], responses)


def choose_reward(settings: Settings) -> Reward:
    if settings.reward == "proof":
        return _proof_reward(settings)
    known: dict[str, Any] = {
        "label": lambda text, row: has_label(text, row[settings.label_key]),
        "math": mathematics.score,
    }
    function: Any = known.get(settings.reward)
    if not function:
        module, _, name = settings.reward.rpartition(":")
        sys.path.insert(0, os.getcwd())
        function = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    return lambda responses, row: [float(function(response, row)) for response in responses]


def prompt_of(row: Row, settings: Settings) -> Any:
    """A row without one of its own gets its reward's instructions."""
    if settings.prompt_key in row or settings.reward not in ("math", "proof"):
        return row[settings.prompt_key]
    if settings.reward == "proof":
        return prover(row["problem"])
    return prompt(row.get("language", "en").lower(), kind_of(row["module"].lower(), row["question"]), row["question"])


def load(settings: Settings, config: ModelConfig) -> Task:
    """Of the first rows, those whose prompts fit."""
    from tokenizers import Tokenizer

    folder, reward = Path(settings.model), choose_reward(settings)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    render = functools.cache(lambda: chat_template(folder))

    def encode(given: Any) -> list[int]:
        plain = isinstance(given, str) and not settings.chat
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return list(tokenizer.encode(given if plain else render()(messages), add_special_tokens=plain).ids)

    encoded = [(encode(prompt_of(row, settings)), row) for row in read_rows(Path(settings.rows))]
    kept = [(tokens, row) for tokens, row in encoded if 0 < len(tokens) <= settings.prompt_tokens]
    if len(kept) < settings.prompts:
        raise SystemExit(f"{settings.rows}: only {len(kept)} prompts have at most {settings.prompt_tokens} tokens")

    def score(index: int, group: list[list[int]]) -> list[float]:
        kept_tokens = [[token for token in response if token not in config.eos_tokens] for response in group]
        try:
            return reward(
                [tokenizer.decode(response, skip_special_tokens=False) for response in kept_tokens], kept[index][1]
            )
        except ConnectionError as error:
            print(f"the reward is out of reach: {error}", file=sys.stderr)
            raise SystemExit(TEMPORARY_FAILURE) from None

    return [tokens for tokens, _ in kept], score
