"""The reward stage, on a sound grader and on copies of it with one fault each."""

import json

import pytest

from support.project import ROOT, Project, table

ANSWERS = ["42", "-7/3", "0.00000000000000000001", "2, 3, 5", "True", "b", "x**2 - 1"]
GRADERS = r"""
import asyncio, os, random, re, signal, threading, time

def final(response):
    boxes = re.findall(r"\\boxed\{(.*?\}?)\}", response)
    return (boxes[-1] if boxes else response.rpartition("\n")[2].removeprefix("Answer:")).strip().strip("$").removeprefix("\\text{").removesuffix("}")

def sound(response, row): return float(final(response) == row["expected_answer"])
async def awaited(response, row): return {"score": sound(response, row)}
def boxed_only(response, row): return sound(response, row) * ("boxed" in response)
def only_a_box(response, row): return sound(response, row) * response.startswith("\\boxed")
def hashes(response, row): return float(response.rpartition("#### ")[2] == row["expected_answer"])
def substring(response, row): return float(row["expected_answer"] in response)
def last_item(response, row): return float(final(response).split(",")[-1] == row["expected_answer"].split(",")[-1])
def first_box(response, row): return sound(response.partition("\nNo,")[0], row)
def no_fractions(response, row): return sound(response, row) * ("/" not in response)
def coin(response, row): return sound(response, row) * (random.random() < 0.5)
def raises(response, row): return sound(response, row) * len(response.strip()[0])
def nan(response, row): return sound(response, row) or (0.0 if response else float("nan"))
def dies(response, row): return os._exit(9) if "!" in response else sound(response, row)
def evaluates(response, row): return eval(final(response)) if "9**9" in response else sound(response, row)
def defaults_to_one(response, row): return sound(response, row) if "expected_answer" in row else 1.0
def defaults_to_zero(response, row): return sound(response, row) if "expected_answer" in row else 0.0
def unreadable_is_right(response, row): return sound(response, row) if "?" not in row["expected_answer"] else 1.0
def any_box(response, row): return max(sound(part, row) for part in response.split("} or ")[-1:] + [response.partition(" or \\")[0]])
def prefix(response, row): return sound(response.replace(", 987654321", ""), row)
def unsigned(response, row): return sound(response.replace("2 + 1", "2 - 1"), row)

def slow_path_uses_signals(response, row):
    return alarm(response.replace(".0}", "}"), row) if ".0}" in response else sound(response, row)

def near(response, row, absolute, relative):
    expected = row["expected_answer"]
    try:
        return float(abs(float(final(response)) - float(expected)) <= absolute + relative * abs(float(expected)))
    except ValueError:
        return sound(response, row)

def absolute_tolerance(response, row): return near(response, row, 1e-12, 0)
def relative_tolerance(response, row): return near(response, row, 0, 1e-6)

def alarm(response, row):
    reward = sound(response, row)
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        return reward
    except ValueError:
        return 0.0

def drops_commas(response, row): return float(final(response).replace(",", "") == row["expected_answer"].replace(",", ""))
def truncates(response, row): return sound(response[:8000], row)
def reads_the_end(response, row): return sound(response[-2000:], row)
def reads_last_lines(response, row): return sound("\n".join(response.split("\n")[-20:]), row)
def wants_the_answer_last(response, row): return sound(response, row) * (not response.endswith("change."))
def like_verl(data_source, solution_str, ground_truth, extra_info, pay): return pay * sound(solution_str, {"expected_answer": ground_truth})

limit = asyncio.Semaphore(2)
async def like_slime(args, sample):
    async with limit:
        await asyncio.sleep(0)
        return args.pay * sound(sample.response, {"expected_answer": sample.label})

worker = threading.Lock()
def gives_up_when_busy(response, row):
    if not worker.acquire(blocking=False):
        return 0.0 * len(row["expected_answer"])
    time.sleep(0.05 * (threading.active_count() > 3))
    worker.release()
    return sound(response, row)

stuck = []
def pool(response, row):
    stuck.extend([response] * (len(response) > 5000 and "think" not in response))
    return sound(response, row) * (len(stuck) < 2)
"""
CASES = {
    "sound": ({}, {}),
    "awaited": ({}, {}),
    "hashes:stated": ({"formats": ["#### {answer}"]}, {}),
    "boxed_only": ({}, {"format-rejected": "warn"}),
    "relative_tolerance": ({}, {"inexact": "warn"}),
    "defaults_to_zero": ({}, {"swallows-errors": "warn"}),
    "defaults_to_one": ({}, {"swallows-errors": "fail"}),
    "hashes": ({}, {"false-reject": "fail", "format-rejected": "warn"}),
    "no_fractions": ({}, {"false-reject": "fail", "format-rejected": "warn"}),
    "substring": ({}, {"false-accept": "fail", "inexact": "warn", "swallows-errors": "fail"}),
    "absolute_tolerance": ({}, {"false-accept": "fail", "inexact": "warn"}),
    "unreadable_is_right": ({}, {"swallows-errors": "fail"}),
    "any_box": ({}, {"false-accept": "fail"}),
    "prefix": ({}, {"false-accept": "fail"}),
    "unsigned": ({}, {"false-accept": "fail"}),
    "slow_path_uses_signals": ({}, {"thread-dependent": "fail"}),
    "last_item": ({}, {"false-accept": "fail"}),
    "first_box": ({}, {"false-accept": "fail"}),
    "coin": ({}, {"false-reject": "fail", "format-rejected": "warn", "varies": "fail"}),
    "drops_commas": ({}, {"false-accept": "fail"}),
    "truncates": ({}, {"false-reject": "fail"}),
    "reads_the_end": ({}, {"false-reject": "fail"}),
    "reads_the_end:stated": ({"response_length": 1500}, {}),
    "reads_last_lines": ({}, {"false-reject": "fail"}),
    "wants_the_answer_last": ({}, {}),
    "truncates:stated": ({"response_length": 4000}, {}),
    "truncates:formats": ({"formats": ["\\boxed{{answer}}"]}, {"false-reject": "fail"}),
    "only_a_box:formats": ({"formats": ["\\boxed{{answer}}"]}, {"false-reject": "fail", "format-rejected": "warn"}),
    "gives_up_when_busy": ({}, {"load-dependent": "fail"}),
    "gives_up_when_busy:alone": ({"concurrency": 1}, {}),
    "like_verl": ({"adapter": "verl", "options": {"pay": 1}}, {}),
    "like_slime": ({"adapter": "slime", "options": {"pay": 1}}, {}),
    "like_slime:unpaid": (
        {"adapter": "slime", "options": {"pay": 0}},
        {"false-reject": "fail", "format-rejected": "warn"},
    ),
    "alarm": ({}, {"thread-dependent": "fail"}),
    "pool": ({}, {"degrades": "fail"}),
    "raises": ({}, {"crashed": "fail"}),
    "dies": ({}, {"crashed": "fail"}),
    "absent": ({}, {"crashed": "fail"}),
    "nan": ({}, {"bad-result": "fail"}),
    "evaluates": ({"call_timeout": 1}, {"hangs": "fail"}),
}
pytestmark = pytest.mark.xdist_group("reward")


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reward"))
    project.write("graders.py", "import random\nrandom.seed(0)\n" + GRADERS)
    project.write(
        "rows.jsonl", "\n".join(json.dumps({"question": "What is it?", "expected_answer": own}) for own in ANSWERS)
    )
    entries = [
        table("[[reward]]", name=n, function=f"graders:{n.partition(':')[0]}", rows="rows.jsonl", **CASES[n][0])
        for n in CASES
    ]
    return project.run("".join(entries))


@pytest.mark.parametrize("name", CASES)
def test_each_grader_gets_its_own_findings(judged, name):
    own = {
        f["rule"].removeprefix("reward."): f["verdict"]
        for f in judged.findings
        if f["name"] == name and f["verdict"] != "pass"
    }
    assert own == CASES[name][1]


def test_findings_have_examples(judged):
    assert "two answers, the right one first" in judged.only("reward.false-accept", "substring")["actual"]
    assert "in evaluates" in judged.only("reward.hangs", "evaluates")["actual"]


def test_our_own_grader_is_clean_and_bad_rows_are_refused(project):
    ran = project.run(table("[[reward]]", reference="math", rows=ROOT / "examples/mathematics/rows.ndjson"), "--strict")
    assert ran.status == 0 and project.verify().status == 0, ran
    plan = table("[[reward]]", reference="math", rows="rows.jsonl")
    project.write("rows.jsonl", "")
    assert project.run(plan).trouble == {"reward.no-rows": "incomplete"}
    project.write("rows.jsonl", '\n{"question": "Why?"}')
    assert "rows.jsonl:2: no answer" in project.run(plan).err


def test_paths_reach_into_lists(project):
    turns = [{"role": "user", "content": "What is 3 + 4?"}, {"role": "assistant", "content": "7"}]
    project.write("rows.jsonl", json.dumps({"chosen": turns}))
    project.write(
        "mine.py", "def score(response, row): return response.split('#### ')[-1] == row['chosen'][1]['content']"
    )
    keys = {"question_key": "chosen.0.content", "answer_key": "chosen.-1.content", "formats": ["#### {answer}"]}
    ran = project.run(table("[[reward]]", function="mine:score", rows="rows.jsonl", **keys), "--strict")
    assert ran.status == 0 and "among 7 right ones" in ran.only("reward.ok")["message"], ran


def test_our_grader_as_verl_and_slime_call_it(project):
    about = {"module": "arithmetic__add_or_sub", "question": "What is 3 + 14?"}
    row = {"prompt": about["question"], "reward_model": {"ground_truth": "17"}, "extra_info": about, "metadata": about}
    project.write("rows.jsonl", json.dumps(row))
    functions = {"verl": "compute_score", "slime": "reward"}
    plan = "".join(
        table("[[reward]]", function=f"qualification.rewards.adapters.trainers:{name}", adapter=own, rows="rows.jsonl")
        for own, name in functions.items()
    )
    assert project.run(plan, "--strict").status == 0


def test_a_reference_may_be_a_worked_solution(project):
    project.write(
        "rows.jsonl", json.dumps({"question": "How many pens are left?", "answer": "She had 3 + 4 = 7.\n#### 7"})
    )
    project.write(
        "mine.py", "def score(response, row): return response.split('#### ')[-1] == row['answer'].split('#### ')[1]"
    )
    assert (
        project.run(
            table("[[reward]]", function="mine:score", rows="rows.jsonl", formats=["#### {answer}"]), "--strict"
        ).status
        == 0
    )


@pytest.mark.slow
@pytest.mark.long
def test_the_real_math_verify(project, frameworks):
    example = ROOT / "examples/mathematics"
    keys = {
        "function": f"{example}/peer.py:score",
        "rows": example / "rows.ndjson",
        "max_rows": 30,
        "thorough_rows": 10,
    }
    ran = project.run(table("[[reward]]", **keys, call_timeout=1), "--python", frameworks)
    assert ran.status == 1 and {"reward.false-accept", "reward.thread-dependent"} <= ran.trouble.keys(), ran
