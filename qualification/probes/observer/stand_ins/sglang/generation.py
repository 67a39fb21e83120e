"""One request to `/generate`, in SGLang's terms."""

from __future__ import annotations

import itertools
import os
import uuid
from typing import Any

import torch
from torch import Tensor

from ...journal import text_digest
from .. import gaps
from ..vllm.engine import Engine
from ..vllm.requests import SamplingParams
from ..vllm.sampler import Sampler

_SAME_NAMES = (
    *("temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("stop", "stop_token_ids", "ignore_eos", "skip_special_tokens"),
)
_IN_VLLM = {
    **{name: name for name in _SAME_NAMES},
    **{"max_new_tokens": "max_tokens", "min_new_tokens": "min_tokens", "no_stop_trim": "include_stop_str_in_output"},
}
_USUAL_LENGTH = 128
_ALL = -1


class SglangSampler(Sampler):
    def _cut(self, scores: Tensor) -> Tensor:
        """Each of the three cuts looks at the whole distribution, where vLLM applies one after another."""
        options = self.options
        chances, order = scores.softmax(0).sort(descending=True)
        is_cut = (chances.cumsum(0) - chances > options.top_p) & (options.top_p < 1)
        is_cut |= chances < options.min_p * chances[0]
        if options.top_k > 0:
            is_cut[options.top_k :] = True
        return scores.index_fill(0, order[is_cut], -torch.inf)

    def _told(self, raw: Tensor, tempered: Tensor, cut: Tensor) -> Tensor:
        """They have the temperature in them. They have the cut too only for a caller who asks which tokens it left."""
        if self.options.logprobs == _ALL:
            return cut.log_softmax(0)
        is_raw = os.environ.get("SGLANG_RETURN_ORIGINAL_LOGPROB", "").lower() in ("1", "true")
        return (raw if is_raw else tempered).log_softmax(0)


def _options(given: dict[str, Any], prompt: Any, takes_seeds: bool) -> SamplingParams:
    given = {name: value for name, value in given.items() if value is not None}
    custom, seed = dict(given.pop("custom_params", {})), given.pop("sampling_seed", None)
    wants_kept = custom.pop("return_top_p_token_ids", False)
    given.pop("spaces_between_special_tokens", None)
    unknown = {name: value for name, value in given.items() if name not in _IN_VLLM and (name, value) != ("n", 1)}
    gaps.refuse_given("SGLang's sampling_params", **unknown, **custom)
    options = {"max_tokens": _USUAL_LENGTH, **{_IN_VLLM[name]: given[name] for name in given if name in _IN_VLLM}}
    if seed is not None and takes_seeds:  # The real one mixes the seed with each token's position.
        options["seed"] = int(text_digest((seed, prompt))[:12], 16)
    return SamplingParams(**options, logprobs=_ALL if wants_kept else 0)


def _finish_reason(reply: Any) -> dict[str, Any]:
    if reply.finish_reason == "length":
        return {"type": "length", "length": len(reply.token_ids)}
    return {"type": "stop", "matched": reply.token_ids[-1] if reply.stop_reason is None else reply.stop_reason}


def _kept_tokens(reply: Any) -> dict[str, list[int]]:
    kept = [[token for token, each in step.items() if each.logprob > -torch.inf] for step in reply.logprobs]
    offsets = [0, *itertools.accumulate(map(len, kept))]
    return {"top_p_token_ids": list(itertools.chain(*kept)), "top_p_token_offsets": offsets}


def generate(
    engine: Engine,
    takes_seeds: bool,
    *,
    input_ids: Any = None,
    text: Any = None,
    sampling_params: Any = None,
    return_logprob: bool = False,
    rid: str | None = None,
    **others: Any,
) -> dict[str, Any]:
    prompt = text if input_ids is None else input_ids
    is_batch = isinstance(prompt, list) and any(not isinstance(token, int) for token in prompt)
    gaps.refuse_given("SGLang's /generate", a_batch_of_prompts=is_batch, **others)
    options = _options(sampling_params or {}, prompt, takes_seeds)
    output = engine.answer(prompt, options, rid or uuid.uuid4().hex, None)
    (reply,) = output.outputs
    about = {
        "id": output.request_id,
        "finish_reason": _finish_reason(reply),
        "prompt_tokens": len(output.prompt_token_ids),
        "completion_tokens": len(reply.token_ids),
        "cached_tokens": 0,
    }
    if return_logprob:
        steps = zip(reply.token_ids, reply.logprobs or ())
        about["output_token_logprobs"] = [[step[token].logprob, token, None] for token, step in steps]
        if options.logprobs == _ALL:
            about.update(_kept_tokens(reply))
    return {"text": reply.text, "output_ids": reply.token_ids, "meta_info": about}
