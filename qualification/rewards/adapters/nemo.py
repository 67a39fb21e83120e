"""NeMo Gym: a resources server whose /verify grades the last assistant message. Its reply leaves the reference out."""

from typing import Any, ClassVar

from fastapi import HTTPException
from nemo_gym.base_resources_server import (
    BaseResourcesServerConfig,
    BaseVerifyRequest,
    BaseVerifyResponse,
    ReverifyMode,
    SimpleResourcesServer,
)
from nemo_gym.config_types import BaseServerConfig
from nemo_gym.server_utils import ServerClient
from omegaconf import OmegaConf

from qualification.rewards.mathematics import grading


class Config(BaseResourcesServerConfig):
    REVERIFY_MODE: ClassVar[ReverifyMode] = ReverifyMode.STATELESS


class Request(BaseVerifyRequest):
    math_example: dict[str, Any]


class Response(BaseVerifyResponse):
    task_id: str
    grading_status: str
    answer_kind: str


class MathematicsServer(SimpleResourcesServer):
    config: Config

    async def verify(self, body: Request) -> Response:
        messages = [item for item in body.response.output if item.type == "message" and item.role == "assistant"]
        content = messages[-1].content if messages else ""
        text = (
            content
            if isinstance(content, str)
            else "\n".join(part.text for part in content if part.type == "output_text")
        )
        try:
            result = grading.grade_row(text, body.math_example)
        except grading.InvalidReference as error:
            raise HTTPException(422, f"invalid_reference: {error}") from None
        graded = {
            "task_id": str(body.math_example.get("id", "")),
            "grading_status": result.status,
            "answer_kind": result.kind,
        }
        return Response(**body.model_dump(exclude={"math_example"}), reward=float(result.reward == 1), **graded)


def application(host: str, port: int) -> Any:
    """On its own, with no head server and no Ray."""
    client = ServerClient(
        head_server_config=BaseServerConfig(host=host, port=port), global_config_dict=OmegaConf.create({})
    )
    config = Config(host=host, port=port, name="mathematics", entrypoint="app.py", domain="math")
    return MathematicsServer(config=config, server_client=client).setup_webserver()
