"""OpenEnv: `reset` gives a prompt, and one `step` with an answer ends the episode."""

import functools
import itertools
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from openenv.core.client_types import StepResult
from openenv.core.env_client import EnvClient
from openenv.core.env_server import Action, Environment, Observation, State, create_app

from qualification.rewards.mathematics.examples import Example

MAX_SESSIONS = 64


class Answer(Action):
    answer: str


class Problem(Observation):
    prompt: str = ""
    task_id: str = ""


class Progress(State):
    task_id: str = ""
    done: bool = False


class MathematicsEnvironment(Environment[Answer, Problem, Progress]):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, examples: Sequence[Example], turns: Iterator[int]) -> None:
        super().__init__()
        self._examples, self._turns, self._state = examples, turns, Progress()
        self._open: Example | None = None

    def reset(
        self, seed: int | None = None, episode_id: str | None = None, task_index: int | None = None, **_: Any
    ) -> Problem:
        if task_index is None:
            task_index = (next(self._turns) if seed is None else seed) % len(self._examples)
        if type(task_index) is not int or not 0 <= task_index < len(self._examples):
            raise ValueError(f"task_index must be from 0 to {len(self._examples) - 1}")
        self._open = self._examples[task_index]
        self._state = Progress(episode_id=episode_id or uuid.uuid4().hex, task_id=self._open.id)
        return Problem(prompt=self._open.prompt, task_id=self._open.id)

    def step(self, action: Answer, timeout_s: float | None = None, **_: Any) -> Problem:
        example, self._open = self._open, None
        if not example:
            raise ValueError("no episode is open: call reset, over a WebSocket session")
        result = example.grade(action.answer)
        self._state = self._state.model_copy(update={"done": True, "step_count": 1})
        metadata = {"grading_status": result.status, "answer_kind": result.kind}
        return Problem(task_id=example.id, done=True, reward=float(result.reward == 1), metadata=metadata)

    @property
    def state(self) -> Progress:
        return self._state


class MathematicsClient(EnvClient[Answer, Problem, Progress]):
    def _step_payload(self, action: Answer) -> dict[str, Any]:
        return {"answer": action.answer}

    def _parse_result(self, payload: dict[str, Any]) -> StepResult[Problem]:
        ending = {"reward": payload.get("reward"), "done": payload.get("done", False)}
        return StepResult(observation=Problem(**payload["observation"], **ending), **ending)

    def _parse_state(self, payload: dict[str, Any]) -> Progress:
        return Progress(**payload)


def application(examples: Sequence[Example]) -> Any:
    factory = functools.partial(MathematicsEnvironment, examples, itertools.count())
    return create_app(
        factory, Answer, Problem, state_cls=Progress, env_name="mathematics", max_concurrent_envs=MAX_SESSIONS
    )
