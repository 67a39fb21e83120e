"""Plays episodes through one framework's real SDK, in that SDK's own environment.

Usage: sdk_drivers.py FRAMEWORK FOLDER_OR_URL RESPONSES_FILE
The responses are by task id. It prints each task's rewards, and all that its solver was shown.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path


async def verifiers(folder, responses):
    import verifiers.v1 as vf
    from verifiers.v1.trace import AgentInfo, TraceTask
    from verifiers.v1.utils import loaders

    sys.path.insert(0, folder)
    plugin = "qualification-mathematics"
    config = loaders.env_config_type(plugin)(taskset={"id": plugin})
    assert loaders.environment_class(plugin).__name__ == "MathematicsEnv"
    assert (config.agent.harness.id, config.agent.runtime.type, config.agent.max_turns) == ("null", "subprocess", 1)
    for task in loaders.taskset_class(plugin)(config.taskset):
        assert await task.validate(None)
        for text in responses[task.key]:
            trace = vf.Trace(
                task=TraceTask(type="task", data=task.data), agent=AgentInfo(config=config.agent), root_reply=text
            )
            await task.score(trace)
            yield task.key, trace.reward, task.data.prompt_text


async def harbor(folder, responses):
    from harbor.models.task.task import Task

    for path in (path for path in Path(folder).iterdir() if path.is_dir()):
        assert Task.is_valid_dir(path)
        task = Task(path)
        shown = task.instruction + "".join(
            own.read_text() for own in [*task.paths.environment_dir.iterdir(), task.paths.config_path]
        )
        for text in responses[identity := task.config.metadata["task_id"]]:
            with tempfile.TemporaryDirectory() as logs:
                (answer := Path(logs, "answer.txt")).write_text(text)
                env = {"PATH": f"{Path(sys.base_prefix, 'bin')}:{os.defpath}"}  # A Python that has nothing installed.
                subprocess.run([task.paths.test_path, answer, logs], check=True, env=env, timeout=60)
                yield identity, float(Path(logs, "reward.txt").read_text()), shown


async def openenv(url, responses):
    from qualification.rewards.adapters.openenv import Answer, MathematicsClient

    async with MathematicsClient(base_url=url) as client:
        for index, (identity, texts) in enumerate(responses.items()):
            for text in texts:
                first, state = await client.reset(task_index=index), await client.state()
                last = await client.step(Answer(answer=text))
                assert (
                    last.done and first.observation.task_id == identity and last.observation.metadata["grading_status"]
                )
                yield identity, last.reward, repr([first, state, last])
        try:
            await client.step(Answer(answer="1"))
        except RuntimeError as error:
            assert "no episode is open" in str(error)
        else:
            raise AssertionError("a second step was graded")


async def nemo(place, responses):
    import urllib.request

    from nemo_gym.openai_utils import NeMoGymResponse

    url, folder = place.split(" ")
    for row in map(json.loads, Path(folder, "tasks.jsonl").read_text().splitlines()):
        for text in responses[identity := row["math_example"]["id"]]:
            contents = [
                [{"type": "output_text", "text": own, "annotations": []}]
                for own in ("\\boxed{an earlier message}", text)
            ]
            output = [
                {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": own}
                for own in contents
            ]
            rest = {"object": "response", "parallel_tool_calls": False, "tool_choice": "none", "tools": []}
            reply = NeMoGymResponse(id="r", created_at=0, model="m", output=output, **rest).model_dump(mode="json")
            request = urllib.request.Request(
                f"{url}/verify", json.dumps(row | {"response": reply}).encode(), {"Content-Type": "application/json"}
            )
            result = json.load(urllib.request.urlopen(request, timeout=60))
            yield identity, result["reward"], json.dumps({**result, "response": None}, ensure_ascii=False)


async def agentenv(folder, responses):
    home = tempfile.mkdtemp()
    Path(home, "config.toml").touch()
    os.environ |= {"AGENT_ENV_CONFIG": f"{home}/config.toml", "XDG_STATE_HOME": home}
    os.environ |= {"AGENT_ENV_OBJECT_STORE": "local", "AGENT_ENV_DOCUMENT_STORE": "local"}
    from agent_env.bundle.parse import parse_bundle
    from agent_env.config import configure
    from agent_env.task.episode.spec import EpisodeSpec
    from agent_env.task.task import Task

    configure()
    parse_bundle(Path(folder))
    for path in Path(folder, "tasks").iterdir():
        spec = EpisodeSpec.from_task(
            Task.from_dict({"id": path.stem, "version": 1, "steps": json.loads(path.read_text())})
        )
        for text in responses[path.stem]:
            turn = await (episode := await spec.start()).next_turn()
            shown = repr({name: getattr(turn, name) for name in dir(turn) if not name.startswith("_")})
            await turn.end(response=text)
            assert await episode.next_turn() is None
            yield path.stem, (await episode.result())["grade"], shown


async def main(framework, place, responses_file):
    rewards, shown = {}, {}
    async for identity, reward, seen in globals()[framework](place, json.loads(Path(responses_file).read_text())):
        rewards.setdefault(identity, []).append(reward)
        shown[identity] = shown.get(identity, "") + seen
    print(json.dumps({"rewards": rewards, "shown": shown}))


asyncio.run(main(*sys.argv[1:]))
