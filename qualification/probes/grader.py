"""Calls a grader on each case, and writes each result at once, so that a call which never returns loses nothing.

The deadline is kept by faulthandler's own thread, which needs neither signals nor the interpreter's lock, and shows where
the grader was when it ends the process.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import faulthandler
import importlib.util
import inspect
import itertools
import json
import math
import os
import resource
import threading
import time
import types
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# The first call may import or start what the grader needs.
FIRST_CALL_FACTOR = 6
THREAD_BYTES = 10 << 20


def behind_verify(url: str) -> Any:
    """A NeMo Gym resources server, as a grader."""

    def grade(response: str, row: dict[str, Any]) -> Any:
        content = [{"type": "output_text", "text": response, "annotations": []}]
        output = [{"type": "message", "id": "message", "role": "assistant", "status": "completed", "content": content}]
        reply: dict[str, Any] = {
            "id": "response",
            "created_at": 0,
            "model": "qualify",
            "object": "response",
            "output": output,
        }
        reply |= {"parallel_tool_calls": False, "tool_choice": "none", "tools": []}
        asked = {"input": [{"role": "user", "content": str(row.get("question", ""))}]}
        body = json.dumps({"responses_create_params": asked, **row, "response": reply}).encode()
        with urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"})) as answer:
            result = json.load(answer)
        if result.get("mask_sample") or result.get("failure_kind"):
            raise RuntimeError(f"the server reports a failure: {result.get('failure_reason')}")
        return result["reward"]

    return grade


def as_verl_calls(function: Any, options: dict[str, Any]) -> Any:
    def grade(response: str, parts: dict[str, Any]) -> Any:
        source, extra = parts["row"].get("data_source"), parts["row"].get("extra_info") or {}
        return function(
            data_source=source, solution_str=response, ground_truth=parts["answer"], extra_info=extra, **options
        )

    return grade


class Unset(types.SimpleNamespace):
    def __getattr__(self, name: str) -> None:
        return None


def as_slime_calls(function: Any, options: dict[str, Any]) -> Any:
    """With slime's own `Sample` where it is installed."""
    sample = importlib.import_module("slime.utils.types").Sample if importlib.util.find_spec("slime") else Unset

    def grade(response: str, parts: dict[str, Any]) -> Any:
        metadata = parts["row"].get("metadata") or {}
        built = sample(prompt=parts["prompt"], response=response, label=parts["answer"], metadata=metadata)
        return function(Unset(**options), built)

    return grade


ADAPTERS = {"verl": as_verl_calls, "slime": as_slime_calls}


def limit_memory(more: int) -> None:
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as file:
        used = int(file.read().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + more, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def attempt(function: Any, response: str, row: dict[str, Any]) -> Any:
    try:
        return function(response, copy.deepcopy(row))
    except BaseException as error:
        return error


async def settled(result: Any) -> Any:
    try:
        return await result if inspect.isawaitable(result) else result
    except BaseException as error:
        return error


async def all_settled(results: list[Any]) -> list[Any]:
    return await asyncio.gather(*map(settled, results))


def outcome(result: Any) -> dict[str, Any]:
    if isinstance(result, BaseException):
        return {"error": f"{type(result).__name__}: {result}"[:300]}
    if isinstance(result, dict):
        result = result.get("reward", result.get("score"))
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(result, (str, bytes)) and math.isfinite(reward := float(result)):
            return {"reward": reward}
    return {"odd": repr(result)[:100]}


def observe(request: dict[str, Any]) -> bool:
    function, log = request.get("function") or behind_verify(request["url"]), os.dup(2)
    if request["adapter"]:
        function = ADAPTERS[request["adapter"]](function, request["options"])
    # One loop for all calls, as in a trainer, since a grader's locks and sessions belong to the first that they meet.
    loop = asyncio.new_event_loop()

    def graded(calls: list[Any]) -> list[Any]:
        start = threading.Barrier(len(calls))

        def one(call: Any) -> Any:
            start.wait()
            return attempt(function, call[1], request["rows"][call[0]])

        if len(calls) == 1:
            results = [one(calls[0])]
        else:
            with ThreadPoolExecutor(len(calls)) as callers:
                results = list(callers.map(one, calls))
        return loop.run_until_complete(all_settled(results)) if any(map(inspect.isawaitable, results)) else results

    groups: list[list[Any]] = []
    for again, calls in itertools.groupby(request["calls"], lambda call: call[2]):
        alike = list(calls)
        groups += [alike] if again == "load" else [[call] for call in alike]
    limit_memory(request["memory"] + THREAD_BYTES * max(map(len, groups)))
    with ThreadPoolExecutor(1) as pool, open(request["results"], "a", buffering=1) as file:
        for number, group in enumerate(groups):
            seconds = request["seconds"] * len(group) * (1 if number else FIRST_CALL_FACTOR)
            faulthandler.dump_traceback_later(seconds, exit=True, file=log)
            started = time.perf_counter()
            for result in pool.submit(graded, group).result() if group[0][2] == "thread" else graded(group):
                file.write(json.dumps({**outcome(result), "seconds": round(time.perf_counter() - started, 6)}) + "\n")
    # A grader's own pool, stuck on a case, would hold up the interpreter's exit.
    faulthandler.dump_traceback_later(request["seconds"], exit=True, file=log)
    return True
