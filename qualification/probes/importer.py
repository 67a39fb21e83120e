"""Imports modules as `python -c` would, with some others made absent, and reports what that did to the process."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from typing import Any

attempts: list[str] = []


def mapped() -> list[str]:
    if not os.path.exists("/proc/self/maps"):
        return []
    with open("/proc/self/maps", errors="surrogateescape") as file:
        rows = [line.rstrip("\n").split(None, 5) for line in file]
    return list(dict.fromkeys(row[5] for row in rows if len(row) == 6 and "x" in row[1] and row[5].startswith("/")))


def arithmetic() -> dict[str, str]:
    """By computing, since a library's start-up code can change the processor's modes without telling anyone."""
    smallest, one, sliver = float(sys.float_info.min), float(len("1")), sys.float_info.epsilon * 0.75
    nearest = one + sliver > one and -one - sliver < -one
    return {
        "subnormals": "kept" if smallest / 4 * 4 == smallest else "flushed to zero",
        "rounding": "nearest" if nearest else "directed",
    }


def torch_settings() -> dict[str, str]:
    settings = {}
    for name in ("get_default_dtype", "get_float32_matmul_precision"):
        try:
            settings[name[4:]] = str(getattr(sys.modules["torch"], name)())
        except Exception:  # No torch, or one that will not say.
            continue
    return settings


def watch_cuda() -> None:
    """Notes an attempt to start CUDA, which a host without a GPU would refuse and the module might swallow."""
    cuda = sys.modules.get("torch.cuda")
    original = vars(cuda).get("_lazy_init") if cuda else None
    if original is None or hasattr(original, "watched"):
        return

    def lazy_init() -> Any:
        inside_torch = os.path.dirname(os.path.dirname(original.__code__.co_filename))
        callers = [
            frame for frame in traceback.extract_stack()[:-1] if not frame.filename.startswith((inside_torch, "<"))
        ]
        attempts.append(f"{callers[-1].filename}:{callers[-1].lineno}")
        return original()

    vars(lazy_init).update(vars(original), watched=True)
    vars(cuda)["_lazy_init"] = lazy_init


def cuda_state(libraries: list[str]) -> str:
    """ "context", "driver" if only cuInit was called, or nothing."""
    initialised = getattr(getattr(sys.modules.get("torch"), "cuda", None), "is_initialized", None)
    if attempts or (initialised and initialised()):
        return "context"
    for path in libraries:
        if os.path.basename(path).startswith("libcuda.so"):
            import ctypes

            context = ctypes.c_void_p()
            current = getattr(ctypes.CDLL(path), "cuCtxGetCurrent", None)
            if current and current(ctypes.byref(context)) == 0:
                return "context" if context.value else "driver"
    return ""


def hide(absent: list[str]) -> None:
    """Below every finder, so that `import`, `find_spec` and the metadata all agree that they are not there."""
    machinery: Any = importlib._bootstrap
    find = machinery._find_spec

    def is_absent(name: str) -> bool:
        return any(name == gone or name.startswith(gone + ".") for gone in absent)

    def find_spec(name: str, *rest: Any) -> Any:
        watch_cuda()
        return None if is_absent(name) else find(name, *rest)

    machinery._find_spec = vars(importlib.util)["_find_spec"] = find_spec
    for name in [name for name in sys.modules if is_absent(name)]:
        del sys.modules[name]
    if absent:
        from importlib import metadata

        from_name = metadata.Distribution.from_name

        def named(name: str) -> Any:
            if is_absent(name.replace("-", "_")):
                raise metadata.PackageNotFoundError(name)
            return from_name(name)

        metadata.Distribution.from_name = staticmethod(named)  # type: ignore[method-assign]


def visible(symbols: list[str]) -> list[str]:
    """Those that a library loaded now would find in the global scope."""
    import ctypes

    return [symbol for symbol in symbols if hasattr(ctypes.CDLL(None), symbol)]


def has_code(place: str) -> bool:
    names = (name for folder, _, names in os.walk(place) if "__pycache__" not in folder for name in names)
    return not os.path.isdir(place) or any(name.endswith((".py", ".pyc", ".so")) for name in names)


def observe(request: dict[str, Any]) -> dict[str, Any]:
    sys.path.insert(0, os.getcwd())
    hide(request.get("without", []))
    before, places, errors = arithmetic(), {}, {}
    for name in request["modules"]:
        try:
            module = importlib.import_module(name)
            places[name] = [
                os.path.abspath(p) for p in vars(module).get("__path__") or [vars(module).get("__file__")] if p
            ]
        except BaseException as error:
            traceback.print_exc()
            frames = [f for f in traceback.extract_tb(error.__traceback__)[1:] if "importlib" not in f.filename]
            where = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
            errors[name] = f"{type(error).__name__}: {error}{where}"
    after, libraries = arithmetic(), mapped()
    return {
        "places": places,
        "empty": [name for name, found in places.items() if found and not any(map(has_code, found))],
        "errors": errors,
        "mapped": libraries,
        "arithmetic": {name: [before[name], state] for name, state in after.items() if state != before[name]},
        "torch": torch_settings(),
        "cuda": cuda_state(libraries),
        "cuda_callers": attempts[:1],
        "visible": visible(request["symbols"]) if request.get("symbols") else [],
    }
