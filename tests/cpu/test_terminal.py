"""What a terminal or a CI log gets: no traceback for an early Ctrl-C, and no line that the subject's names begin."""

import json
import re
import subprocess
import sys

import pytest

from support.project import QUALIFY, table

INTERRUPTS_AN_IMPORT = """
import os, sys
sys.addaudithook(lambda event, details: event == "import" and details[0] == "{module}" and os.kill(os.getpid(), {signal}))
"""
FORGED = "w\nPASS: forged\n::error::forged ##[error]forged"
TRAINER = f"""
import torch
model = torch.nn.Linear(2, 1)
model.register_parameter({FORGED!r}, torch.nn.Parameter(torch.ones(2)))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    model(torch.ones(2)).sum().backward(), optimizer.step(), optimizer.zero_grad()
"""


@pytest.mark.parametrize(("module", "signal"), [("click", 2), ("click", 15), ("msgspec._core", 2), ("absent", 2)])
def test_an_interruption_during_start_up_is_incomplete_and_prints_no_traceback(project, module, signal):
    site = project.write("site/sitecustomize.py", INTERRUPTS_AN_IMPORT.format(module=module, signal=signal)).parent
    env = project.env | {"PYTHONPATH": str(site)}
    done = subprocess.run([*QUALIFY, "explain"], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == (0 if module == "absent" else 3) and "Traceback" not in done.stderr, done.stderr


def assert_shown_but_not_obeyed(ran):
    shown = ran.out + ran.err
    assert "forged" in shown and not re.search(r"(?m)^\s*(?:PASS: forged|::)|##\[", shown), shown


def test_a_parameters_name_begins_no_line(project):
    project.write("train.py", TRAINER)
    assert_shown_but_not_obeyed(project.qualify("check", "--updates", "3", "--", sys.executable, "train.py"))


def test_the_names_of_keys_entries_and_files_begin_no_line(project):
    for number in (1, 2):
        project.write(f"{number}/state.json", json.dumps({FORGED: number, "a" * 90 + " ::error::forged": number}))
    assert_shown_but_not_obeyed(project.qualify("diff", "1", "2"))
    entries = table("[[tests]]", name=FORGED, command=["false"]) + table("[[tests]]", command=["true"])
    project.write("qualify.toml", table("[subject]", name=FORGED) + entries)
    assert_shown_but_not_obeyed(project.qualify("run"))
    assert_shown_but_not_obeyed(project.qualify("verify", FORGED))
