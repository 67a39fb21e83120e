"""No secret reaches a bundle, and taking one out changes no verdict."""

import json
import re
import sys
import tomllib
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qualification.core import folder
from qualification.core.redactor import Redactor
from support.project import table

ECHO = ["{python}", "-c", "import sys; sys.exit(str(sys.argv))"]
REPORT = '<testsuite><testcase name="a"/><testcase name="b"><skipped/></testcase><testcase name="c" status="disabled"/></testsuite>'


def everything_in(bundle):
    return "".join(f"{path} {path.read_text()}" for path in bundle.rglob("*") if path.is_file())


@pytest.mark.parametrize("word", ["skipped", "python", "testcase", "status", "stages", "CPython", "timeout"])
def test_a_password_that_is_an_ordinary_word_changes_nothing(project, word):
    project.write("report.xml", REPORT.replace("disabled", "skipped"))
    plan = table("[[tests]]", command=["cp", "report.xml", "{junit}"]) + table(
        "[[tests]]", command=[*ECHO, f"DB_PASSWORD={word}"]
    )
    ran = project.run(plan, DB_PASSWORD=word)
    assert ran.trouble == {"tests.skipped": "incomplete", "tests.exit-status": "fail"}
    assert "2 tests skipped" in ran.only("tests.skipped")["message"]
    assert f"DB_PASSWORD={word}" not in everything_in(project.bundle)
    assert project.verify("--plan", "qualify.toml").status == 1


def test_secrets_are_found_inside_words(project):
    words = [
        *("-H", "Authorization: Bearer leak-01", "-token", "leak-02", "--password", "leak3"),
        *('--runtime-env-json={"env_vars": {"WANDB_API_KEY": "leak-04"}}', "--export=ALL,HF_TOKEN=leak-05,A=b"),
        *(
            "https://example.invalid/?X-Amz-Signature=leak-0006&token=leak-07",
            "https://me:leak@leak-08@example.invalid",
        ),
        "cd . && API_KEY='leak 09' run --api-key leak-10",
    ]
    env = {"MYSQL_PWD": "leak-11", "CONNECTION": "AccountName=a;AccountKey=leak-12"}
    printed = "print({'api_key': 'leak' + '7f3a9c1e55d0'}, 'hf_' + 'leak' * 9)"
    plan = table("[subject]", env=env) + table("[[tests]]", name="leak-11", command=[*ECHO, *words])
    ran = project.run(plan + table("[[tests]]", command=["{python}", project.write("prints.py", printed)]))
    assert ran.trouble == {"tests.exit-status": "fail"}
    assert not re.search(r"leak(?! ;)", everything_in(project.bundle) + ran.out + ran.err)  # psutil needs `psleak ;`.
    assert "A=b" in everything_in(project.bundle) and project.verify("--plan", "qualify.toml").status == 1
    assert not list(project.tmp.iterdir())


def test_settings_that_differ_still_differ_once_redacted(project):
    project.write("launch.sh", "torchrun train.py --label-key reward_model.ground_truth --api-key first-7f3a9c1e")
    expected = {
        "right": {"--label-key": "reward_model.ground_truth", "--api-key": "first-7f3a9c1e"},
        "label": {"--label-key": "extra_info.solution_text"},
        "key": {"--api-key": "other-55d0b2aa"},
    }
    plan = "".join(table("[[recipe]]", name=n, command=["bash", "launch.sh"], expect=e) for n, e in expected.items())
    ran = project.run(plan, OLD_TOKEN="other-55d0b2aa")
    assert {own["name"]: own["verdict"] for own in ran.findings} == {"right": "pass", "label": "fail", "key": "fail"}
    assert "7f3a9c1e" not in everything_in(project.bundle)


def test_an_auditor_needs_the_plan_but_not_the_variable(project):
    plan = table("[[tests]]", command=["echo", "host-7f3a9c1e"])
    assert project.run(plan, SOME_TOKEN="host-7f3a9c1e").status == 0 and "7f3a" not in everything_in(project.bundle)
    assert project.verify("--plan", "qualify.toml").status == 0
    other = project.write("other.toml", plan.replace("7f3a", "0000"))
    assert project.verify("--plan", other).trouble == {"evidence.other-plan": "fail"}


@pytest.mark.parametrize("pattern", ["k7f3*", "REDACT*"])
def test_a_result_that_rests_on_a_secret_cannot_pass(project, pattern):
    project.write("report.xml", '<testsuite><testcase name="k7f3a9c1e55d0"/></testsuite>')
    plan = table("[[tests]]", command=["cp", "report.xml", "{junit}"], expect=[pattern])
    assert project.run(plan, API_KEY="k7f3a9c1e55d0").trouble == {"harness.redacted": "incomplete"}
    assert "k7f3a9" not in everything_in(project.bundle) and project.verify().json["verified"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_no_piece_of_a_file_taken_as_a_secret_breaks_its_structure(data):
    files = {
        "a.json": (json.dumps({"status": 1234567, "text": ["new\nline é", 'a "quoted" word'], "x": None}), json.loads),
        "a.toml": ('[subject]\npython = "new\\nline" # why not\ncommand = [\'a\', """more text"""]', tomllib.loads),
        "a.xml": ('<suite name="a &amp; b"><skipped/>x &lt; y<![CDATA[some text]]></suite>', ElementTree.fromstring),
    }
    name = data.draw(st.sampled_from(sorted(files)))
    text, parse = files[name]
    start = data.draw(st.integers(0, len(text) - 6))
    before, after = parse(text), parse(
        Redactor([text[start : start + data.draw(st.integers(6, 20))]])(text.encode(), name).decode()
    )
    assert (
        [own.tag for own in before.iter()] == [own.tag for own in after.iter()]
        if name == "a.xml"
        else before.keys() == after.keys()
    )


@pytest.mark.parametrize("offset", [-3, 0, 3])
def test_a_long_log_without_spaces_is_kept_and_cut_outside_secrets(tmp_path, offset):
    half, secret = folder.MAX_LOG_BYTES // 2, b"<7f3a9c1e>"
    side = b"x" * (half + offset - 5)
    (tmp_path / "log").write_bytes(side + secret + b"x" * half + secret + side)
    folder.Recorder(folder.Folder(tmp_path), Redactor([secret.decode()])).keep_log("kept", tmp_path / "log")
    kept = (tmp_path / "kept").read_bytes()
    assert len(kept) > 2 * half - 100 and b"<" not in kept and b">" not in kept


def test_a_webhook_in_the_command_and_a_printed_password_stay_out_of_the_bundle(project):
    project.write("prints.py", "import sys; print('PGPASSWORD=' + 'x7f3a' + '9c1e'); sys.exit(str(sys.argv))")
    webhook, public = "https://chat.example.invalid/hooks/wq4xk9zj3tbn8f", "https://example.invalid/hooks/about"
    ran = project.run(table("[[tests]]", command=["{python}", "prints.py", "--to", webhook, public]))
    assert ran.trouble == {"tests.exit-status": "fail"} and public in everything_in(project.bundle)
    assert not re.search("wq4xk9|x7f3a9", everything_in(project.bundle) + ran.out + ran.err)


@pytest.mark.parametrize("writer", ["init", "waive"])
def test_a_written_plan_holds_no_secret_and_runs_with_it(project, writer):
    project.write("train.py", "import sys; sys.exit(f'got {sys.argv[2][::-1]} from {sys.argv}')")
    command = [sys.executable, "train.py", "--hub_token", "x7f3a9c1e"]
    if writer == "init":
        wrote = project.qualify("init", "--", *command)
        assert "set HUB_TOKEN" in wrote.out
    else:
        project.qualify("check", "--out", "checked", "--", *command)
        wrote = project.qualify("waive", "checked", "--reason", "known")
    assert "x7f3a9" not in (project.root / "qualify.toml").read_text() + wrote.out
    unset = project.run(None, "--stage", "training")
    assert unset.status == 2 and "set the variable HUB_TOKEN" in unset.out + unset.err
    project.run(None, "--stage", "training", HUB_TOKEN="x7f3a9c1e")
    assert "got e1c9a3f7x" in everything_in(project.bundle) and "x7f3a9" not in everything_in(project.bundle)
    assert project.verify("--plan", "qualify.toml").json["verified"]
