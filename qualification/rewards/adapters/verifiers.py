"""Verifiers v1: one turn, with no tools, so the model sees only the prompt."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

import verifiers.v1 as vf

from qualification.io import rows
from qualification.rewards.mathematics import grading
from qualification.rewards.mathematics.examples import Example


class MathematicsData(vf.TaskData):
    question: str
    answer: str
    module: str
    category: str
    language: str
    answer_kind: str
    dataset_revision: str
    content_hash: str
    grading_version: str


class MathematicsTask(vf.Task[MathematicsData]):
    @property
    def key(self) -> str:
        return str(self.data.id)

    @vf.reward
    async def correct(self, trace: vf.Trace) -> float:
        result = grading.grade_row(trace.last_reply, self.data.model_dump())
        trace.record_metrics(
            {"accuracy": float(result.reward == 1), "parse_error": float(result.status == grading.PARSE_ERROR)}
        )
        trace.info["mathematics_grading"] = asdict(result)
        return float(result.reward == 1)

    async def validate(self, runtime: Any) -> bool:
        return grading.score(self.data.answer, self.data.model_dump()) == 1


class MathematicsTaskset(vf.Taskset[MathematicsTask, vf.TasksetConfig]):
    EXAMPLES: ClassVar[Path]
    """Set by the plugin that `qualify math export verifiers` writes."""

    def load(self) -> Iterator[MathematicsTask]:
        for example in (Example(**row) for _, row in rows.rows(self.EXAMPLES)):
            public = example.public()
            private = {"question": example.question, "answer": example.answer, "content_hash": example.content_hash}
            data = MathematicsData(
                id=public.pop("task_id"), name=example.module, answer_kind=example.kind, **public, **private
            )
            yield MathematicsTask(data, self.config.task)


class MathematicsEnvConfig(vf.EnvConfig):
    agent: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"}, runtime=vf.SubprocessConfig(), max_turns=1)


class MathematicsEnv(vf.Env[MathematicsEnvConfig]):
    async def run(self, task: vf.Task, agents: vf.Agents) -> None:
        await agents.agent.run(task)
