"""The same rows and responses, through each framework's real SDK and through the plain grader. No container runs."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from qualification.rewards.mathematics.examples import Selection, load
from support import clusters
from support.project import ROOT, table

ROWS = [json.loads(line) for line in (ROOT / "examples/mathematics/rows.ndjson").read_text().splitlines()]
SECRET = {
    "question": "Чему равно 86421 * 13579?",
    "answer": "1173510759",
    "module": "arithmetic__mul",
    "category": "interpolate",
}
URL = "http://127.0.0.1:8000"


@pytest.fixture
def source(project):
    """A row of each kind, and one whose answer can be looked for."""
    kinds = {
        example.kind: example.question for example in load(Selection(str(ROOT / "examples/mathematics/rows.ndjson")))
    }
    rows = [SECRET, *(row for row in ROWS if row["question"] in kinds.values())]
    return project.write("rows.ndjson", "".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("framework", ["verifiers", "harbor", "openenv", "nemo", "agentenv"])
def test_rewards_are_the_plain_graders_and_the_reference_stays_hidden(project, source, framework):
    examples, python = list(load(Selection(str(source)))), ROOT / f".venv-sdk-{framework}/bin/python"
    responses = {own.id: [f"<think>9</think>\\boxed{{{own.answer}}}", "Ответ: 4242", own.question] for own in examples}
    expected = {own.id: [own.grade(text).reward for text in responses[own.id]] for own in examples}
    assert len(examples) == 13 and all(rewards == [1, 0, 0] for rewards in expected.values())
    places = [URL] * (framework in ("openenv", "nemo")) + [str(project.root / "out")] * (framework != "openenv")
    if framework != "openenv":
        assert project.qualify("math", "export", framework, "--source", source, "--out", "out").status == 0
    with clusters.network() as network:
        network.env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HOME": str(project.tmp), "TMPDIR": str(project.tmp)}
        if URL in places:
            server = network.start(python.with_name("qualify"), "math", "serve", framework, "--source", source)
            listening = clusters.until(
                lambda: network.call("ss", "--listening", "--tcp", "--no-header") or server.poll() is not None
            )
            assert "127.0.0.1:8000" in str(listening), (network.folder / "daemons.log").read_text()
        driver = [
            python,
            ROOT / "tests/support/sdk_drivers.py",
            framework,
            " ".join(places),
            project.write("responses.json", json.dumps(responses)),
        ]
        done = subprocess.run(
            [*network.prefix, *driver], env=network.env, cwd=project.tmp, capture_output=True, text=True, timeout=400
        )
        assert done.returncode == 0, done.stderr[-3000:]
        if framework == "nemo":
            project.prefix = network.prefix
            keys = {
                "rows": "out/tasks.jsonl",
                "question_key": "math_example.question",
                "answer_key": "math_example.answer",
            }
            ran = project.run(table("[[reward]]", url=f"{URL}/verify", **keys), "--strict")
            assert ran.status == 0, ran
            ran = project.run(table("[[reward]]", url="http://127.0.0.1:8001/verify", **keys))
            assert ran.trouble == {"reward.unreachable": "incomplete"}
    played = json.loads(done.stdout.splitlines()[-1])
    shown = played["shown"][examples[0].id]
    assert played["rewards"] == expected
    assert "86421 * 13579" in shown and SECRET["answer"] not in shown and examples[0].content_hash not in shown


def test_harbors_verifier_trusts_nothing_that_the_solver_left(project, source):
    assert project.qualify("math", "export", "harbor", "--source", source, "--out", "out", "--limit", "1").status == 0
    (task,), answer, logs = (
        project.root.glob("out/arithmetic-mul-*"),
        project.root / "answer.txt",
        project.root / "logs",
    )

    def verdict(path):
        project.write("logs/reward.json", '{"reward": 1}')
        subprocess.run([task / "tests/test.sh", path, logs], capture_output=True, timeout=60)
        assert not (logs / "reward.json").exists()
        return (logs / "reward.txt").exists() and json.loads((logs / "grading.json").read_text())["status"]

    subprocess.run([task / "solution/solve.sh", answer], check=True, timeout=60)
    assert verdict(answer) == "correct" and (logs / "reward.txt").read_text() == "1\n"
    Path(link := project.root / "link").symlink_to(answer)
    os.mkfifo(pipe := project.root / "pipe")
    odd = [
        link,
        pipe,
        project.root,
        project.root / "absent",
        project.write("binary", b"\xff"),
        project.write("huge", "1" * 262_145),
    ]
    assert {verdict(path) for path in odd} == {"invalid_artifact"} and (logs / "reward.txt").read_text() == "0\n"
    (task / "tests/reference.json").write_text(json.dumps(SECRET | {"answer": "lots"}))
    assert verdict(answer) is False
