"""Draws one reply, a token at a time. Each request is a batch of its own, so no other request can change its bits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .model import Model
from .outputs import CompletionOutput, Logprob
from .requests import SamplingParams
from .texts import Texts


def _penalised(scores: Tensor, prompt: list[int], reply: list[int], options: SamplingParams) -> Tensor:
    if options.repetition_penalty != 1:
        seen = torch.tensor([*prompt, *reply]).unique()
        penalty = options.repetition_penalty
        scores[seen] = torch.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
    if reply and (options.frequency_penalty or options.presence_penalty):
        counts = torch.bincount(torch.tensor(reply), minlength=len(scores))
        scores = scores - options.frequency_penalty * counts - options.presence_penalty * (counts > 0)
    return scores


@dataclass
class Sampler:
    model: Model
    options: SamplingParams
    logprobs_mode: str
    texts: Texts

    @property
    def _decodes(self) -> bool:
        return self.options.detokenize and self.texts.tokenizer is not None

    def _listed(self, values: Tensor, token: int, most: int) -> dict[int, Logprob]:
        """The token's, and then those of the `most` likeliest."""
        found = {token: Logprob(float(values[token]), int((values >= values[token]).sum()))}
        best = values.topk(len(values) if most < 0 else int(most))
        for rank, (value, other) in enumerate(zip(best.values.tolist(), best.indices.tolist()), 1):
            found[other] = Logprob(value, rank)
        if self._decodes:
            for other, logprob in found.items():
                logprob.decoded_token = self.texts.decode([other])
        return found

    def _cut(self, scores: Tensor) -> Tensor:
        """In vLLM's order: by `min_p`, by `top_k`, and then by `top_p` among what is left."""
        options = self.options
        if options.min_p:
            probabilities = scores.softmax(0)
            scores = scores.masked_fill(probabilities < options.min_p * probabilities.max(), -torch.inf)
        if 0 < options.top_k < len(scores):
            scores = scores.masked_fill(scores < scores.topk(options.top_k).values[-1], -torch.inf)
        if options.top_p < 1:
            rising, order = scores.sort()
            unlikely = rising.softmax(0).cumsum(0) <= 1 - options.top_p
            unlikely[-1] = False
            scores = scores.index_fill(0, order[unlikely], -torch.inf)
        return scores

    def _told(self, raw: Tensor, tempered: Tensor, cut: Tensor) -> Tensor:
        """What a caller gets as log-probabilities."""
        told = cut if self.logprobs_mode.startswith("processed") else raw
        return told.log_softmax(0) if self.logprobs_mode.endswith("logprobs") else told

    def _tempered(self, raw: Tensor, prompt: list[int], reply: list[int]) -> Tensor:
        options, scores = self.options, raw.clone()
        if options.allowed_token_ids:
            scores = torch.full_like(raw, -torch.inf)
            scores[options.allowed_token_ids] = raw[options.allowed_token_ids]
        if len(reply) < options.min_tokens:
            stops = {*options.stop_token_ids, *self.texts.end_tokens}
            scores[[token for token in stops if token < len(scores)]] = -torch.inf
        for token, bias in (options.logit_bias or {}).items():
            scores[token] += bias
        scores = _penalised(scores, prompt, reply, options)
        return scores if options.is_greedy else scores / options.temperature

    def _text(self, prompt: list[int], reply: list[int]) -> str:
        return self.texts.added(prompt, reply, self.options.skip_special_tokens) if self._decodes else ""

    def _finish(self, prompt: list[int], output: CompletionOutput, room: int) -> None:
        """Gives it a `finish_reason` and its text, if it is complete."""
        options, tokens = self.options, output.token_ids
        is_end = tokens[-1] in self.texts.end_tokens and not options.ignore_eos
        if is_end or tokens[-1] in options.stop_token_ids:
            output.finish_reason = "stop"
            if not (is_end and tokens[-1] == self.texts.end_token):
                output.stop_reason = tokens[-1]
            output.text = self._text(prompt, tokens if options.include_stop_str_in_output else tokens[:-1])
            return
        if options.stop and len(tokens) > options.min_tokens:
            text, known = self._text(prompt, tokens), len(self._text(prompt, tokens[:-1]))
            for stop in options.stop:
                if (at := text.find(stop, max(known - len(stop) + 1, 0))) >= 0:
                    output.finish_reason, output.stop_reason = "stop", stop
                    output.text = text[: at + len(stop)] if options.include_stop_str_in_output else text[:at]
                    return
        if len(tokens) >= room:
            output.finish_reason, output.text = "length", self._text(prompt, tokens)

    def reply(self, prompt: list[int], room: int, generator: Any, index: int) -> CompletionOutput:
        options, cache = self.options, None
        output = CompletionOutput(index, "", [], None, None if options.logprobs is None else [])
        while not output.finish_reason:
            computed = self.model(torch.tensor([output.token_ids[-1:] or prompt]), cache)
            cache, raw = computed.past_key_values, self.model.compute_logits(computed.logits[:, -1])[0].float()
            tempered = self._tempered(raw, prompt, output.token_ids)
            scores = tempered if options.is_greedy else self._cut(tempered)
            if options.is_greedy:
                token = int(scores.argmax())
            else:
                token = int(torch.multinomial(scores.softmax(0), 1, generator=generator))
            output.token_ids.append(token)
            if output.logprobs is not None:
                told = self._told(raw, tempered, scores)
                output.logprobs.append(self._listed(told, token, options.logprobs or 0))
                output.cumulative_logprob = (output.cumulative_logprob or 0.0) + float(told[token])
            self._finish(prompt, output, room)
        return output

    def of_prompt(self, prompt: list[int]) -> list[dict[int, Logprob] | None] | None:
        """Nothing predicts the first token."""
        if self.options.prompt_logprobs is None:
            return None
        scores = self.model.compute_logits(self.model(torch.tensor([prompt])).logits[0]).float().log_softmax(1)
        most = self.options.prompt_logprobs
        return [None, *(self._listed(row, token, most) for row, token in zip(scores, prompt[1:]))]
