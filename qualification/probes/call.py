"""Runs a probe's `observe(request)` and writes what it returns.

Usage: call.py PROBE REQUEST_FILE ANSWER_FILE
"""

import importlib.util
import json
import os
import sys


def main() -> None:
    probe, request_file, answer_file = sys.argv[1:]
    del sys.argv[1:]
    here = os.path.dirname(os.path.realpath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == here:
        del sys.path[0]  # The probes' names must not hide the subject's modules.
    spec = importlib.util.spec_from_file_location(f"_qualify_{probe}", os.path.join(here, probe + ".py"))
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with open(request_file, encoding="utf-8") as file:
        request = json.load(file)
    answer = json.dumps(module.observe(request))
    with open(answer_file, "w", encoding="utf-8") as file:
        file.write(answer)


if __name__ == "__main__":
    main()
