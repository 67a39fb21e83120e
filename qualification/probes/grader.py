"""Calls a grader on each case, and writes each result at once, so that a call which never returns loses nothing.

The deadline is kept by faulthandler's own thread, which needs neither signals nor the interpreter's lock, and shows where
the grader was when it ends the process.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import faulthandler
import inspect
import json
import math
import os
import resource
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# The first call may import or start what the grader needs.
FIRST_CALL_FACTOR = 6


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


def limit_memory(more: int) -> None:
    with contextlib.suppress(OSError, ValueError), open("/proc/self/statm") as file:
        used = int(file.read().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + more, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def call(function: Any, response: str, row: dict[str, Any]) -> dict[str, Any]:
    try:
        result = function(response, copy.deepcopy(row))
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
    except BaseException as error:
        return {"error": f"{type(error).__name__}: {error}"[:300]}
    if isinstance(result, dict):
        result = result.get("reward", result.get("score"))
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(result, (str, bytes)) and math.isfinite(reward := float(result)):
            return {"reward": reward}
    return {"odd": repr(result)[:100]}


def observe(request: dict[str, Any]) -> bool:
    function, log = request.get("function") or behind_verify(request["url"]), os.dup(2)
    limit_memory(request["memory"])
    with ThreadPoolExecutor(1) as pool, open(request["results"], "a", buffering=1) as results:
        for number, (row, response, threaded) in enumerate(request["calls"]):
            faulthandler.dump_traceback_later(
                request["seconds"] * (1 if number else FIRST_CALL_FACTOR), exit=True, file=log
            )
            arguments, started = (function, response, request["rows"][row]), time.perf_counter()
            result = pool.submit(call, *arguments).result() if threaded else call(*arguments)
            results.write(json.dumps({**result, "seconds": round(time.perf_counter() - started, 6)}) + "\n")
    # A grader's own pool, stuck on a case, would hold up the interpreter's exit.
    faulthandler.dump_traceback_later(request["seconds"], exit=True, file=log)
    return True
