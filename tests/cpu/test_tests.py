"""The tests stage, on real pytest and on other runners' reports."""

import pytest

from support.project import table

PYTEST = ["{python}", "-m", "pytest", "-p", "no:cacheprovider", "--junitxml={junit}"]
GOOD = "def test_a(): pass\ndef test_b(): pass\n"
FLAKY = "def test_flaky():\n    seen = os.path.exists('seen')\n    open('seen', 'w').close()\n    assert seen"
SKIP = GOOD + "def test_gpu(): pytest.skip('no CUDA')"


def run(project, source, *flags, **keys):
    project.write("test_it.py", "import os, pytest\n" + source)
    return project.run(table("[[tests]]", command=[*PYTEST, *flags], **keys))


@pytest.mark.parametrize(
    ("source", "flags", "keys", "status", "rules"),
    [
        (GOOD, [], {"expect": ["test_it.py::test_a", "test_b", "test_it.py"], "min_tests": 2}, 0, []),
        (GOOD + "@pytest.mark.xfail\ndef test_c(): assert 0", [], {}, 0, []),
        (GOOD + "def test_c(subtests):\n  for i in range(3):\n    with subtests.test(i=i): pass", [], {}, 0, []),
        (GOOD + "def test_c(subtests):\n  with subtests.test(): assert 0", [], {}, 1, ["failed"]),
        (GOOD + "def test_c(): assert 0", [], {}, 1, ["failed"]),
        ("import missing", [], {}, 1, ["failed"]),
        ("", [], {}, 3, ["none-ran"]),
        (GOOD, ["-k", "test_a"], {}, 0, []),
        (GOOD, ["-k", "test_a"], {"min_tests": 2}, 3, ["too-few"]),
        (GOOD, ["-k", "test_a"], {"expect": ["test_it.py::test_b"]}, 3, ["missing"]),
        (GOOD, ["--collect-only"], {}, 3, ["none-ran", "early-exit"]),
        (SKIP, [], {}, 3, ["skipped"]),
        (SKIP, [], {"allow_skips": ["*gpu"]}, 0, []),
        (SKIP, [], {"allow_skips": ["test_a"]}, 3, ["skipped"]),
        (SKIP, [], {"allow_skips": True, "expect": ["test_gpu"]}, 3, ["missing"]),
        ("pytest.importorskip('missing')\n" + GOOD, [], {"allow_skips": True}, 3, ["none-ran"]),
        (GOOD + "def test_c(): os._exit(0)", [], {}, 3, ["no-report"]),
        (
            GOOD + "def test_c(): pytest.exit('bye', returncode=0)\ndef test_d(): assert 0",
            ["-qq"],
            {},
            3,
            ["early-exit"],
        ),
        (GOOD + "def test_c(): os._exit(1)", ["-n", "1"], {}, 1, ["worker-crashed"]),
        (FLAKY, ["--reruns", "1"], {}, 1, ["rerun"]),
        (FLAKY, ["--reruns", "1"], {"allow_reruns": True}, 0, []),
        ("def test_gpu(record_property): record_property('device', 'gpu')", [], {"require_property": "device"}, 0, []),
        ("def test_gpu(): return", [], {"require_property": "device"}, 3, ["no-proof"]),
        ("import time\ndef test_a(): time.sleep(300)", [], {"timeout": 2}, 3, ["timeout"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else "",
)
def test_real_pytest(project, source, flags, keys, status, rules):
    ran = run(project, source, *flags, **keys)
    assert (ran.status, list(ran.trouble)) == (status, [f"tests.{rule}" for rule in rules]), ran


@pytest.mark.parametrize(
    ("script", "rule"),
    [
        ('"$0" -m pytest --junitxml="$1" || true', "tests.disagree"),
        ('"$0" -m pytest -k test_a --junitxml="$1"; exit 7', "tests.exit-status"),
        ('"$0" -m pytest --junitxml="$1"; "$0" -m pytest -k test_a --junitxml="$1"', "tests.overwritten"),
    ],
)
def test_a_wrapper_cannot_hide_a_result(project, script, rule):
    project.write("test_it.py", GOOD + "def test_c(): assert 0")
    assert project.run(table("[[tests]]", command=["sh", "-c", script, "{python}", "{junit}"])).trouble[rule] == "fail"


def test_an_earlier_runs_report_is_never_this_runs(project):
    assert run(project, GOOD).status == 0
    assert run(project, "def test_a(): os._exit(0)").trouble == {"tests.no-report": "incomplete"}


@pytest.mark.parametrize(
    ("xml", "trouble"),
    [
        (
            '\ufeff<testsuites><testsuite tests="9"><testsuite><testcase name="a"/></testsuite></testsuite></testsuites>',
            {},
        ),
        ('<testsuite tests="9"/>', {"tests.none-ran": "incomplete"}),
        ('<testsuite failures="1"><testcase name="a"/></testsuite>', {"tests.disagree": "fail"}),
        ('<testsuite><testcase name="a"><flakyFailure/></testcase></testsuite>', {"tests.rerun": "fail"}),
        (
            '<testsuite><testcase name="a"/><testcase name="b" status="notrun"/></testsuite>',
            {"tests.skipped": "incomplete"},
        ),
        (
            '<testsuite timestamp="2020-01-01T00:00:00"><testcase name="a"/></testsuite>',
            {"tests.stale-report": "incomplete"},
        ),
        ('<testsuite><testcase name="a"/>', {"tests.bad-report": "incomplete"}),
        (
            '<!DOCTYPE t [<!ENTITY e "x">]><testsuite><testcase name="&e;"/></testsuite>',
            {"tests.bad-report": "incomplete"},
        ),
    ],
)
def test_other_dialects(project, xml, trouble):
    project.write("report.xml", xml)
    assert project.run(table("[[tests]]", command=["cp", "report.xml", "{junit}"])).trouble == trouble


def test_plain_commands_record_their_versions(project):
    import importlib.metadata

    project.write("code.py", "import os\n")
    entries = {
        "black": ["black", "--check", "."],
        "ruff": ["{python}", "-m", "ruff", "check", "."],
        "absent": ["no-such-program"],
    }
    ran = project.run("".join(table("[[tests]]", name=name, command=command) for name, command in entries.items()))
    assert f"black {importlib.metadata.version('black')}" in ran.only("tests.ok", "black")["message"]
    assert f"ruff {importlib.metadata.version('ruff')}" in ran.only("tests.exit-status", "ruff")["message"]
    assert "cannot start no-such-program" in ran.only("tests.exit-status", "absent")["actual"]


def test_pytest_without_a_report_warns(project):
    project.write("test_it.py", GOOD)
    assert project.run(table("[[tests]]", command=PYTEST[:-1])).trouble == {"tests.unreported": "warn"}


@pytest.mark.parametrize(
    ("attempts", "trouble"),
    [
        ('<testcase name="b"/><testcase name="b"><skipped/></testcase>', {"tests.failed": "fail"}),
        ('<testcase name="b"><rerunFailure/><skipped/></testcase>', {"tests.failed": "fail"}),
        ('<testcase name="b"><rerunFailure/></testcase>', {}),
        ('<testcase name="b"><skipped/></testcase>' * 2, {}),
    ],
)
def test_a_retry_that_is_skipped_is_no_pass(project, attempts, trouble):
    project.write("report.xml", f'<testsuite><testcase name="a"/>{attempts}</testsuite>')
    plan = table("[[tests]]", command=["cp", "report.xml", "{junit}"], allow_skips=True, allow_reruns=True)
    assert project.run(plan).trouble == trouble
