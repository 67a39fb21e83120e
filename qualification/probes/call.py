"""Runs a probe's `observe(request)` and writes what it returns.

Usage: call.py PROBE REQUEST_FILE ANSWER_FILE
A request may name functions, which the probe is given as callables, a `path` to find them on, and one to call `before`.
"""

import functools
import importlib.util
import json
import os
import sys
from typing import Any

FUNCTIONS = ("function", "own_function")


def load(name: str, path: str) -> Any:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def resolve(text: str) -> Any:
    place, _, name = text.rpartition(":")
    if place.endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.abspath(place)))
        module = load(os.path.basename(place)[:-3], place)
    else:
        module = importlib.import_module(place)
    return functools.reduce(getattr, name.split("."), module)


def with_functions(request: dict[str, Any]) -> dict[str, Any]:
    named = [key for key in FUNCTIONS if request.get(key)]
    if named:
        sys.path[:0] = filter(None, [request.get("path"), os.getcwd()])
    if "before" in request:
        resolve(request["before"][0])(*request["before"][1:])
    return {**request, **{key: resolve(request[key]) for key in named}}


def main() -> None:
    probe, request_file, answer_file = sys.argv[1:]
    del sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == here:
        del sys.path[0]  # The probes' names must not hide the subject's modules.
    module = load(f"_qualify_{probe}", os.path.join(here, probe + ".py"))
    with open(request_file, encoding="utf-8") as file:
        request = json.load(file)
    answer = json.dumps(module.observe(with_functions(request)))
    with open(answer_file, "w", encoding="utf-8") as file:
        file.write(answer)


if __name__ == "__main__":
    main()
