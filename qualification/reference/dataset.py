"""Real prompts: JSON Lines of prompts and labels, the model's tokenizer, and a reward on the response's text."""

from __future__ import annotations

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
from qualification.reference.settings import Settings
from qualification.reference.task import Task

Row = dict[str, Any]
Reward = Callable[[str, Row], float]

MAX_ROWS = 10_000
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


def choose_reward(settings: Settings) -> Reward:
    if settings.reward == "label":
        return lambda response, row: has_label(response, row[settings.label_key])
    module, _, name = settings.reward.rpartition(":")
    sys.path.insert(0, os.getcwd())
    function: Reward = functools.reduce(getattr, name.split("."), importlib.import_module(module))  # type: ignore[assignment]
    return function


def load(settings: Settings, config: ModelConfig) -> Task:
    """Of the first rows, those whose prompts fit."""
    from tokenizers import Tokenizer

    folder, reward = Path(settings.model), choose_reward(settings)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    render = functools.cache(lambda: chat_template(folder))

    def encode(prompt: Any) -> list[int]:
        plain = isinstance(prompt, str) and not settings.chat
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return list(tokenizer.encode(prompt if plain else render()(messages), add_special_tokens=plain).ids)

    encoded = [(encode(row[settings.prompt_key]), row) for row in read_rows(Path(settings.rows))]
    kept = [(tokens, row) for tokens, row in encoded if 0 < len(tokens) <= settings.prompt_tokens]
    if len(kept) < settings.prompts:
        raise SystemExit(f"{settings.rows}: only {len(kept)} prompts have at most {settings.prompt_tokens} tokens")

    def score(index: int, response: list[int]) -> float:
        text = tokenizer.decode(
            [token for token in response if token not in config.eos_tokens], skip_special_tokens=False
        )
        try:
            return float(reward(text, kept[index][1]))
        except ConnectionError as error:
            print(f"the reward is out of reach: {error}", file=sys.stderr)
            raise SystemExit(TEMPORARY_FAILURE) from None

    return [tokens for tokens, _ in kept], score
