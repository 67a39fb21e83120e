"""Calls a function on batches of tensors, and returns each value with its raw gradient."""

from __future__ import annotations

import math
import traceback
from typing import Any


def finite(values: Any) -> Any:
    if isinstance(values, list):
        return [finite(value) for value in values]
    return float(f"{values:.9g}") if math.isfinite(values) else None


def floats(values: Any) -> Any:
    """Infinity arrives as text."""
    return [floats(value) for value in values] if isinstance(values, list) else float(values)


def reply(
    function: Any, lists: dict[str, Any], integers: list[str], variable: str, dtypes: dict[str, str]
) -> dict[str, Any]:
    import torch

    batch = dict(lists)
    for key, value in lists.items():
        if isinstance(value, list) and key in integers:
            batch[key] = torch.tensor(value, dtype=torch.int64)
        elif isinstance(value, list):
            batch[key] = torch.tensor(floats(value), dtype=torch.float32)
    mask = batch["mask"].clone() if "mask" in batch else None
    leaf = batch[variable].requires_grad_() if variable else None
    if leaf is not None:
        batch[variable] = leaf.clone()  # As a model's output is no leaf, trainers may change it in place.
    batch.update({key: batch[key].to(getattr(torch, dtype)) for key, dtype in dtypes.items() if key in batch})
    with torch.enable_grad():
        result = function(batch)
        result = result[0] if isinstance(result, tuple) and result else result
        if isinstance(result, bool) or not (isinstance(result, (int, float, list)) or hasattr(result, "shape")):
            raise TypeError(f"it returned {type(result).__name__}, not a tensor")
        result = torch.as_tensor(result)
        # A function that accumulates over micro-batches has called backward itself, and returns a detached loss.
        if leaf is not None and result.requires_grad:
            (result[mask > 0] if mask is not None and result.shape == mask.shape else result).sum().backward()
    gradient = None if leaf is None or leaf.grad is None else finite(leaf.grad.tolist())
    return {"value": finite(result.detach().double().tolist()), "gradient": gradient}


def observe(request: dict[str, Any]) -> list[dict[str, Any]]:
    import torch

    torch.set_num_threads(1)
    replies = []
    for lists in request["batches"]:
        try:
            replies.append(
                reply(request["function"], lists, request["integers"], request["variable"], request["dtypes"])
            )
        except Exception as error:
            if not any("error" in earlier for earlier in replies):
                traceback.print_exc()
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = "" if place.filename == __file__ else f" (at {place.filename}:{place.lineno})"
            replies.append({"error": f"{type(error).__name__}: {error}"[:1000] + where})
    return replies
