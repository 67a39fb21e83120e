"""The proof reward, against scripted judges and once against a real server."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time

import pytest

from qualification.rewards.proof import gate, judges
from support import clusters
from support.hub import Handler, serving
from support.project import ROOT


def response(proof="Trivial.", score="1"):
    return f"## Solution\n{proof}\n## Self Evaluation\nPRIVATE \\boxed{{{score}}}"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (response(), None),
        (response("", " .5 "), None),
        (f"## Self Evaluation</think>{response(score='1.0')}", None),
        (response("x" * 40_000), None),
        (" \n", "empty_response"),
        (response() + "</think>", "missing_solution_header"),
        (response().lower(), "missing_solution_header"),
        ("## Self Evaluation \\boxed{1} ## Solution", "missing_self_eval_header"),
        *(
            (response(score=score), "invalid_boxed_score")
            for score in ("1/2", "0.7", "\\frac{1}{2}", "nan", "1} \\boxed{")
        ),
        (response("x" * 40_001), "proof_too_long"),
        (response() + "x" * 20_000, "self_verification_too_long"),
    ],
)
def test_the_gate(text, reason):
    assert gate.split(text).reason == reason


def test_the_format_command(project):
    project.write("proof.md", "\ufeff" + response().replace("\n", "\r\n"))
    ran = project.qualify("proof", "format", "proof.md", "--json")
    assert (ran.status, ran.json["reason"]) == (0, None)
    ran = project.qualify("proof", "format", "proof.md", "--json", "--assert-think-end")
    assert (ran.status, ran.json["reason"]) == (1, "missing_think_end")


def completion(text, reason="stop"):
    return json.dumps(
        {"choices": [{"message": {"content": text}, "finish_reason": reason}], "usage": {"completion_tokens": 3}}
    ).encode()


@contextlib.contextmanager
def judge(script):
    """The script gives a reply's text for a prompt, or its status and body."""
    prompts = []

    class Judge(Handler):
        def do_GET(self):
            self.reply(200, b'{"data": [{"id": "scripted"}]}')

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert (self.path, body["model"]) == ("/v1/chat/completions", "scripted")
            prompts.append(body["messages"][0]["content"])
            answer = script(prompts[-1])
            with contextlib.suppress(OSError):
                self.reply(*((200, completion(answer)) if isinstance(answer, str) else answer))

    with serving(Judge) as url:
        yield url, prompts


def grade(project, responses, *arguments, **env):
    project.write("rows.jsonl", "\n".join(json.dumps({"problem": "Prove {it}.", "response": own}) for own in responses))
    ran = project.qualify("proof", "grade", "rows.jsonl", "--json", "--log", "log.jsonl", *arguments, **env)
    return ran, [result["reward"] for result in ran.json.get("results", ())]


def unused_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"http://127.0.0.1:{free.getsockname()[1]}"


def test_the_worked_reward_and_what_each_judge_sees(project):
    parts = [{"type": "output_text", "text": text} for text in (response()[:5], response()[5:])]
    structured = {
        "output": [
            {"type": "reasoning"},
            *({"type": "message", "role": "assistant", "content": [part]} for part in parts),
        ]
    }
    with judge(lambda prompt: "\\boxed{1}" if "<review>" in prompt else "\\boxed{1} no, \\boxed{0.5}") as (
        url,
        prompts,
    ):
        ran, rewards = grade(
            project,
            [structured, "no headers"],
            "--judge",
            url,
            "--alpha",
            "0.75",
            "--beta",
            "0.25",
            JUDGE_API_KEY="sesame1",
        )
        assert (ran.status, rewards, sorted("PRIVATE" in prompt for prompt in prompts)) == (0, [0.5, 0], [False, True])
        assert grade(project, [response()], "--judge", f"{url}/v1/")[1] == [0.5] and len(prompts) == 3
    text = (project.root / "log.jsonl").read_text()
    first = next(line for line in map(json.loads, text.splitlines()) if "r_meta" in line)
    assert [first[key] for key in ("r_y", "s_prime", "r_meta", "judge_generated_tokens")] == [
        0.5,
        1,
        1,
        6,
    ] and "sesame" not in text


def test_a_group_with_no_good_proof_is_zeroed(project):
    with judge(lambda prompt: "\\boxed{0}" if "Wrong" in prompt and "<review>" not in prompt else "\\boxed{1}") as (
        url,
        _,
    ):
        responses = [response("Wrong", "0"), "malformed", response("Wrong", "0"), response()]
        arguments = ["--judge", url, "--alpha", "0.75", "--beta", "0.25"]
        assert grade(project, responses, *arguments)[1] == [0.25, 0, 0.25, 1]
        assert grade(project, responses, *arguments, "--zero-groups", "2")[1] == [0, 0, 0.25, 1]
        assert "rows.jsonl:4: this problem has 1" in grade(project, responses, *arguments, "--zero-groups", "3")[0].err


@pytest.mark.parametrize(
    ("script", "calls"),
    [
        (lambda _: (503,), 2),
        (lambda _: (400,), 1),
        (lambda _: (200, b"<html>"), 2),
        (lambda _: (200, b'{"error": "overloaded"}'), 2),
        (lambda _: (200, completion("\\boxed{1}", "abort")), 2),
        (lambda _: (200, completion(None)), 2),
        (lambda _: time.sleep(2) or "\\boxed{1}", 2),
    ],
)
def test_an_outage_is_an_error_and_never_a_zero(project, script, calls):
    with judge(script) as (url, prompts):
        ran, rewards = grade(project, [response()], "--judge", url, "--retries", "1", "--timeout", "0.7")
    assert (ran.status, rewards, ran.json["errors"], ran.json["mean_reward"], len(prompts)) == (
        3,
        [None],
        1,
        None,
        calls,
    )


@pytest.mark.parametrize(
    "reply", ["Not sure.", "<think>\\boxed{1}</think>", (200, completion("It claims \\boxed{1}, but", "length"))]
)
def test_a_verdict_with_no_score_is_a_zero_and_is_counted(project, reply):
    with judge(lambda _: reply) as (url, _):
        ran, rewards = grade(project, [response()], "--judge", url)
    assert (ran.status, rewards, ran.json["unreadable_verdicts"]) == (0, [0], 1)


def test_judges_take_turns_and_a_dead_one_is_passed_over(project):
    with judge(lambda _: "\\boxed{1}") as (one, first), judge(lambda _: "\\boxed{1}") as (other, second):
        assert (
            grade(project, [response()] * 6, "--judge", one, "--judge", other)[1] == [1] * 6
            and len(first) == len(second) == 3
        )
        assert (
            grade(project, [response()] * 4, "--judge", unused_address(), "--judge", one, "--retries", "0")[1]
            == [1] * 4
        )
    ran, _ = grade(project, [response()], "--judge", unused_address(), "--health-timeout", "0.2")
    assert ran.status == 3 and "no judge was healthy" in ran.err


def test_judges_are_found_from_slurms_components():
    env = {"JUDGE_SERVER_ARGS": '{"model": "m", "port": 5000, "n_servers": 2}', "SLURM_MASTER_NODE_HET_GROUP_1": "a"}
    assert judges.discover(env | {"SLURM_MASTER_NODE_HET_GROUP_2": "b"}) == (["http://a:5000", "http://b:5000"], "m")
    with pytest.raises(ValueError, match="HET_GROUP_2"):
        judges.discover(env)


@pytest.mark.slow
@pytest.mark.long
def test_an_asynchronous_campaign_resumes_exactly_on_the_proof_reward(project):
    shutil.copytree(ROOT / "examples/proofs", project.root, dirs_exist_ok=True)
    subprocess.run([sys.executable, "make_model.py", "model"], cwd=project.root, check=True, timeout=120)
    with clusters.network() as network:
        project.prefix = network.prefix
        ran = project.run(None, "--stage", "gpu", PROOF_JUDGE_LOG_JSONL_PATH=str(log := project.tmp / "log.jsonl"))
    assert ran.status == 0 and "1 of 1 split exact" in ran.only("campaign.ok", "async-grpo")["message"], ran
    assert {0.5, 1.0} <= {json.loads(line).get("r_y") for line in log.read_text().splitlines()}


@pytest.mark.slow
@pytest.mark.long
def test_the_protocol_against_a_real_server(project, frameworks, smollm):
    with clusters.network() as network:
        project.prefix, network.env["HF_HUB_OFFLINE"] = network.prefix, "1"
        network.start(
            frameworks.with_name("transformers"),
            "serve",
            smollm,
            "--host",
            "127.0.0.1",
            "--port",
            "8000",
            "--device",
            "cpu",
        )
        arguments = [
            "--judge",
            "http://127.0.0.1:8000",
            "--model",
            smollm,
            "--max-tokens",
            "8",
            "--health-timeout",
            "200",
        ]
        ran, _ = grade(project, [response()], *arguments)
        assert ran.status == 0, (ran, (network.folder / "daemons.log").read_text())
    logged = json.loads((project.root / "log.jsonl").read_text())
    assert logged["verifier_response"] and 0 < logged["verifier_generated_tokens"] <= 8
