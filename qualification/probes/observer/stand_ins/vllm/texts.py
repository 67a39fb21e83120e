"""The engine's tokenizer: what ends a reply, and how a reply reads."""

from __future__ import annotations

import importlib
from typing import Any

from .arguments import EngineArgs

_HALF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"
# So many tokens of a prompt are enough to decide whether the reply starts with a space.
_CONTEXT = 8


def generation_settings(options: EngineArgs, config: Any) -> dict[str, Any]:
    """Those that came with the model."""
    kind = importlib.import_module("transformers").GenerationConfig
    try:
        settings = kind.from_pretrained(options.model, revision=options.revision)
    except OSError:
        settings = kind.from_model_config(config)
    return dict(settings.to_diff_dict())


class Texts:
    def __init__(self, options: EngineArgs, generation: dict[str, Any]) -> None:
        self.tokenizer: Any = None
        if not options.skip_tokenizer_init:
            self.tokenizer = importlib.import_module("transformers").AutoTokenizer.from_pretrained(
                options.tokenizer or options.model,
                revision=options.tokenizer_revision or options.revision,
                trust_remote_code=options.trust_remote_code,
            )
        self.end_token: int | None = getattr(self.tokenizer, "eos_token_id", None)
        declared = generation.get("eos_token_id")
        found = [*(declared if isinstance(declared, list) else [declared]), self.end_token]
        self.end_tokens = {token for token in found if token is not None}
        """The tokenizer's, and those that the model's settings for generation add."""

    def encode(self, text: str) -> list[int]:
        if self.tokenizer is None:
            raise ValueError("an engine with skip_tokenizer_init takes only token ids")
        return list(self.tokenizer.encode(text))

    def decode(self, tokens: list[int], skips_special: bool = False) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=skips_special, clean_up_tokenization_spaces=False))

    def added(self, prompt: list[int], reply: list[int], skips_special: bool) -> str:
        """What the reply adds to the prompt's text. As in a stream, tokens that end within a character are held back."""
        context = prompt[-_CONTEXT:]
        for end in range(len(reply), 0, -1):
            whole = self.decode([*context, *reply[:end]], skips_special)
            if not whole.endswith(_HALF_A_CHARACTER):
                return whole[len(self.decode(context, skips_special).rstrip(_HALF_A_CHARACTER)) :]
        return ""
