"""The engine behind vLLM's clients and SGLang's server: its workers, its sleep, and one request at a time.

Where a real one would quietly sample from weights that it was never sent, or that sleep discarded, this ends the run.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from ...events import Event, Unsent
from ...journal import text_digest
from ...settings import TWIN, VLLM
from .. import telling
from ..cuda import devices
from . import worker
from .arguments import EngineArgs
from .keys import OwnKeys, SharedKeys
from .model import Model
from .outputs import RequestOutput
from .requests import SamplingParams
from .sampler import Sampler
from .texts import Texts, generation_settings

WEIGHTS, CACHE, SCHEDULING = "weights", "kv_cache", "scheduling"
_DEFAULTS_FROM_MODEL = ("repetition_penalty", "temperature", "top_k", "top_p", "min_p", "max_new_tokens")


@dataclass
class Synced(Event):
    """The engine samples for the first time since it was sent weights."""

    event = "synced"
    seed: int
    left_out: list[str]
    """The parameters that were not among them, and that hold what they did before."""


class Engine:
    def __init__(
        self, options: EngineArgs, keys: OwnKeys | SharedKeys, name: str = VLLM, sampler: type[Sampler] = Sampler
    ) -> None:
        telling.used(name)
        devices.state.initialise()
        self.options, self._keys, self._sampler = options, keys, sampler
        self.workers = [worker.make(options, rank) for rank in range(options.tensor_parallel_size)]
        self._models: list[Model] = [each.model_runner.model for each in self.workers]
        self._generation = generation_settings(options, self._models[0].config)
        self.texts = Texts(options, self._generation)
        self.asleep: set[str] = set()
        self.is_paused = False
        self._last_digests: dict[str, str] = {}
        self._first_model: Model | None = None

    def default_options(self) -> SamplingParams:
        """For a request that brings none. One that brings any gets nothing from the model's settings."""
        given = dict(self._generation) if self.options.generation_config == "auto" else {}
        given.update(self.options.override_generation_config or {})
        chosen = {name: given[name] for name in _DEFAULTS_FROM_MODEL if given.get(name) is not None}
        return SamplingParams(**{name.replace("new_", ""): value for name, value in chosen.items()})

    def call_workers(self, method: str | Callable[..., Any], arguments: Any = (), named: Any = None) -> list[Any]:
        """All at once, since they may wait for one another."""
        if len(self.workers) == 1:
            results = [worker.call(self.workers[0], method, arguments, named or {}, is_own_thread=False)]
        else:
            with ThreadPoolExecutor(len(self.workers)) as pool:
                calls = [pool.submit(worker.call, each, method, arguments, named or {}, True) for each in self.workers]
                results = [call.result() for call in calls]
        self._keys.start_anew()  # Weights come this way, and no request is under way then.
        return results

    def sleep(self, level: int) -> None:
        """Level 0 only pauses. Without sleep mode, no level has any memory to free."""
        self.is_paused = True
        if level < 1 or self.asleep or not self.options.enable_sleep_mode:
            return
        self.asleep = {WEIGHTS, CACHE}
        for model in self._models:
            model.is_asleep = True
            if level > 1:
                model.discard()

    def wake_up(self, tags: list[str] | None) -> None:
        """vLLM wakes nothing if one of the tags is awake already."""
        asked = set(self.asleep if tags is None else tags) - {SCHEDULING}
        if asked <= self.asleep:
            self.asleep -= asked
        for model in self._models:
            model.is_asleep = WEIGHTS in self.asleep
        if not self.asleep:
            self.is_paused = False

    @property
    def is_sleeping(self) -> bool:
        return self.is_paused or bool(self.asleep)

    def _check_weights(self) -> None:
        observer = telling.observer()
        if self.is_sleeping:
            parts = " and ".join(sorted(self.asleep)) or SCHEDULING
            raise RuntimeError(f"the engine was asked to sample while its {parts} slept")
        if lacking := sorted({name for model in self._models for name in model.lacking()}):
            observer.journal.park(Unsent(lacking))
        model = self._models[0]
        if model.sent:
            unsent = {name: tensor for name, tensor in model.named_parameters() if name not in model.sent}
            digests = {name: observer.models.digest(tensor) for name, tensor in unsent.items()}
            left_out = [name for name, digest in digests.items() if self._last_digests.get(name, digest) == digest]
            observer.journal.write(Synced(self.options.seed or 0, left_out))
            self._last_digests, model.sent = digests, set()
            if isinstance(self._keys, OwnKeys):  # Its caller loads weights straight into the model.
                self._keys.start_anew()

    @contextlib.contextmanager
    def _model_for(self, lora_request: Any) -> Iterator[Model]:
        """Twins part by rounding, and one other token would part them for good. So they keep their first weights."""
        observer, first = telling.observer(), self.workers[0]
        with contextlib.ExitStack() as stack:
            if lora_request is not None:
                first.add_lora(lora_request)
            if TWIN in observer.settings.experiments:
                self._first_model = self._first_model or copy.deepcopy(self._models[0])
                stack.enter_context(observer.passes.hidden())
            elif lora_request is not None:
                stack.enter_context(first.model_runner.lora_manager.applied(lora_request.lora_int_id))
            yield self._first_model or self._models[0]

    def _token_ids(self, prompt: Any, vocabulary: int) -> list[int]:
        if isinstance(prompt, dict) and (prompt.get("multi_modal_data") or "prompt_embeds" in prompt):
            telling.refuse("a vllm prompt with images, sound or embeddings")
        if isinstance(prompt, dict):
            prompt = prompt.get("prompt_token_ids", prompt.get("prompt"))
        ids = self.texts.encode(prompt) if isinstance(prompt, str) else list(map(int, prompt))
        longest = self.options.model_config.max_model_len
        if not 0 < len(ids) < longest:
            raise ValueError(f"a prompt needs 1 to {longest - 1} tokens, for max_model_len, and this has {len(ids)}")
        if max(ids) >= vocabulary:
            raise ValueError(f"a prompt has the token {max(ids)}, which is outside the vocabulary")
        return ids

    def _generator(self, ids: list[int], options: SamplingParams, index: int) -> Any:
        if options.is_greedy:
            return None
        if options.seed is not None:
            return torch.Generator().manual_seed(options.seed + index)
        return torch.Generator().manual_seed(self._keys.seed_for(text_digest(ids), options.temperature, options.top_p))

    @torch.no_grad()
    def answer(self, prompt: Any, options: SamplingParams, request_id: str, lora_request: Any) -> RequestOutput:
        self._check_weights()
        vocabulary = self.options.model_config.get_vocab_size()
        ids, options = self._token_ids(prompt, vocabulary), options.for_engine(vocabulary, self.options.max_logprobs)
        room = self.options.model_config.max_model_len - len(ids)
        room = min(room, options.max_tokens or room)
        with self._model_for(lora_request) as model, torch.autocast("cpu", enabled=False):
            sampler = self._sampler(model, options, self.options.logprobs_mode, self.texts)
            of_prompt = sampler.of_prompt(ids)
            replies = [sampler.reply(ids, room, self._generator(ids, options, n), n) for n in range(options.n)]
        text = prompt.get("prompt") if isinstance(prompt, dict) else prompt
        text = text if isinstance(text, str) else None
        return RequestOutput(request_id, text, ids, of_prompt, replies, lora_request=lora_request)
