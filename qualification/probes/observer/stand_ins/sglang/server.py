"""The routes of SGLang's server. It answers one request at a time, so none is under way when weights arrive."""

from __future__ import annotations

import copy
import dataclasses
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...settings import SGLANG
from .. import telling
from ..vllm.arguments import EngineArgs
from ..vllm.engine import Engine
from ..vllm.keys import SharedKeys
from . import generation, serving, transfer
from .arguments import GPU_MEMORY_TYPE_CUDA_GRAPH, ServerArgs

Request = dict[str, Any]
_DONE = {"success": True, "message": "Success"}


def _engine(options: ServerArgs) -> Engine:
    in_vllm = EngineArgs(
        options.model_path,
        tokenizer=options.tokenizer_path,
        revision=options.revision,
        trust_remote_code=options.trust_remote_code,
        dtype=options.dtype,
        seed=options.random_seed,
        load_format=options.load_format,
        max_model_len=options.context_length,
        max_logprobs=-1,
        tensor_parallel_size=options.tp_size,
        enable_sleep_mode=options.enable_memory_saver,
    )
    keys = SharedKeys(options.random_seed or 0, telling.observer().journal.folder)
    return Engine(in_vllm.create_engine_config(), keys, SGLANG, generation.SglangSampler)


class Server:
    def __init__(self, options: ServerArgs) -> None:
        self._options, self._version = options, options.weight_version
        # The observer follows a sampler by its thread, and each request arrives in a new one.
        self._thread = ThreadPoolExecutor(1)
        self._engine = self._thread.submit(_engine, options).result()
        self._may_generate = threading.Event()
        self._may_generate.set()
        self._groups: dict[tuple[str, int], Any] = {}
        """By their name and the rank of the worker."""
        self._routes: dict[str, Callable[[Request], Any]] = {
            **dict.fromkeys(("/flush_cache", "/abort_request"), lambda _: _DONE),
            **dict.fromkeys(("/get_server_info", "/server_info"), lambda _: dataclasses.asdict(options)),
            "/v1/loads": lambda _: {"loads": [{"num_running_reqs": 0, "num_waiting_reqs": 0}]},
            "/get_weight_version": lambda _: {"weight_version": self._version},
            "/generate": self._generate,
            "/pause_generation": lambda _: self._may_generate.clear(),
            "/continue_generation": lambda _: self._may_generate.set(),
            "/release_memory_occupation": self._release,
            "/resume_memory_occupation": self._resume,
            "/init_weights_update_group": self._join_group,
            "/destroy_weights_update_group": self._leave_group,
            "/update_weights_from_tensor": self._update_from_handles,
            "/update_weights_from_distributed": self._update_from_broadcast,
            "/update_weights_from_disk": self._update_from_disk,
        }

    def answer(self, method: str, route: str, request: Request) -> tuple[int, Any]:
        if route in ("/health", "/health_generate"):  # At once, or a long reply would get the engine killed.
            return 200, _DONE
        if route not in self._routes:
            telling.refuse(f"SGLang's route {route}")
        if route == "/generate":
            self._may_generate.wait()
        return 200, self._thread.submit(self._routes[route], request).result() or _DONE

    def _generate(self, request: Request) -> Any:
        output = generation.generate(self._engine, self._options.enable_deterministic_inference, **request)
        output["meta_info"]["weight_version"] = self._version
        return output

    def _release(self, request: Request) -> None:
        """Without a copy on the host, the weights are lost."""
        if request.get("tags"):
            telling.refuse("SGLang's release of only a part of its memory")
        if self._options.enable_memory_saver:
            self._engine.sleep(1 if self._options.enable_weights_cpu_backup else 2)

    def _resume(self, request: Request) -> None:
        tags = request.get("tags")
        self._engine.wake_up([tag for tag in tags if tag != GPU_MEMORY_TYPE_CUDA_GRAPH] if tags else None)

    def _join_group(self, request: Request) -> None:
        def join(worker: Any) -> None:
            address, port, name = request["master_address"], request["master_port"], request["group_name"]
            rank, size = request["rank_offset"] + worker.rank, request["world_size"]
            self._groups[name, worker.rank] = transfer.join_group(address, port, rank, size, name)

        self._engine.call_workers(join)

    def _leave_group(self, request: Request) -> None:
        self._groups = {key: group for key, group in self._groups.items() if key[0] != request["group_name"]}

    def _load(self, request: Request, weights_for: Callable[[int], Any]) -> None:
        self._engine.call_workers(lambda worker: worker.get_model().load_weights(weights_for(worker.rank)))
        self._version = request.get("weight_version") or self._version

    def _update_from_handles(self, request: Request) -> None:
        sent = request["serialized_named_tensors"]
        if len(sent) != self._options.tp_size:
            raise ValueError(f"an engine of {self._options.tp_size} ranks was sent weights for {len(sent)}")
        self._load(request, lambda rank: transfer.from_handles(sent[rank], request.get("load_format")))

    def _update_from_broadcast(self, request: Request) -> None:
        self._load(request, lambda rank: transfer.from_broadcast(self._groups[request["group_name"], rank], request))

    def _update_from_disk(self, request: Request) -> None:
        options = copy.copy(self._engine.options)
        options.model, options.load_format = request["model_path"], request.get("load_format") or "auto"
        self._engine.call_workers(lambda worker: worker.get_model().reload(options))
        self._version = request.get("weight_version") or self._version


def launch_server(server_args: ServerArgs) -> None:
    serving.serve(server_args.host, server_args.port, Server(server_args).answer)
