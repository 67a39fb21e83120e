"""AgentEnv: the task step `mathematics_grade`, which grades the one response to a prompt."""

from typing import Any, ClassVar

from agent_env.task_step.task_step import TaskStep

from qualification.rewards.mathematics import grading


class GradeStep(TaskStep):
    type: ClassVar[str] = "mathematics_grade"
    entity_refs = ()

    def __init__(self, example: dict[str, Any], prompt_id: str, **base: Any) -> None:
        super().__init__(**base)
        self.example, self.prompt_id = example, prompt_id

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "GradeStep":
        return cls(data["example"], data["prompt_id"], **cls._base_from_dict(data))

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "example": self.example, "prompt_id": self.prompt_id}

    async def execute(self, context: Any) -> Any:
        replies = [reply for reply in context.prompt_responses if reply.prompt_id == self.prompt_id]
        if len(replies) != 1 or replies[0].error_type:
            raise RuntimeError(f"expected one response to `{self.prompt_id}`, with no error; found {len(replies)}")
        result = grading.grade_row(replies[0].response, self.example)
        score = float(result.reward == 1)
        row = {
            "id": self.example["id"],
            "score": score,
            "result": bool(score),
            "status": result.status,
            "answer_kind": result.kind,
        }
        context.metadata.setdefault("verifications", {})[self.id] = {"score": score, "results": [row]}
        return context
