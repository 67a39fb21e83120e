"""Parts of vLLM that trainers import in any case, and that are refused when they are really used."""

from __future__ import annotations

import importlib
from typing import Any, NoReturn

from .. import gaps, telling


class _Absent:
    def __init__(self, *_: Any, **__: Any) -> None:
        telling.refuse(f"vllm's {type(self).__name__}")


class StructuredOutputsParams(_Absent):
    pass


class LinearBase(_Absent):
    pass


class FusedMoE(_Absent):
    pass


class Fp8Config(_Absent):
    pass


class GuidedDecodingParams(_Absent):
    pass


class NCCLTrainerSendWeightsArgs(_Absent):
    pass


class NCCLWeightTransferEngine(_Absent):
    trainer_init = trainer_send_weights = staticmethod(gaps.refusal("vllm's NCCLWeightTransferEngine"))


def run_headless(arguments: Any) -> NoReturn:
    telling.refuse("a vllm engine that spans nodes")


def get_encoding() -> NoReturn:
    telling.refuse("vllm's Harmony encoding")


def build_app(arguments: Any) -> Any:
    """A trainer may start the server, and then call the engine directly."""
    app = importlib.import_module("fastapi").FastAPI()
    app.add_route("/{route:path}", _refuse_request, methods=["GET", "POST"])
    return app


def _refuse_request(request: Any) -> NoReturn:
    telling.refuse(f"vllm's HTTP route {request.url.path}")


async def init_app_state(engine_client: Any, state: Any, arguments: Any) -> None:
    state.engine_client = engine_client
