import shutil

import pytest

from qualification.core import plan as plans
from qualification.stages import STAGES
from support.project import ROOT


def test_init_finds_what_is_there_and_overwrites_nothing(project):
    project.bare_environment()[0].parents[1].rename(project.root / ".venv")
    (next(project.root.glob(".venv/lib/*/site-packages")) / "pytest").mkdir()
    project.write("requirements.txt", "")
    project.write("uv.lock", "")
    project.write("tests/test_a.py", "")
    shutil.copy(ROOT / "examples/pytorch/train.py", project.root / 'my "loop".py')
    assert project.qualify("init").status == 0
    plan = plans.load(project.root / "qualify.toml", STAGES)[0]
    (resume,) = plan.stages["resume"]
    assert (plan.subject.python, plan.stages["deps"][0].lock, plan.stages["tests"][0].tool) == (
        ".venv/bin/python",
        "uv.lock",
        "pytest",
    )
    assert (resume.train[1], resume.checkpoint, resume.preload[0]) == (
        'my "loop".py',
        "{out}/step-{step:04d}.pt",
        "torch",
    )

    project.write("qualify.toml", "# mine")
    assert project.qualify("init").status == 2 and (project.root / "qualify.toml").read_text() == "# mine"
    assert project.qualify("init", "--force").status == 0


def test_what_can_only_be_guessed_is_a_comment(project):
    project.write("train.py", "import verl\nraise SystemExit('never run')")
    assert project.qualify("init", "--json").json["found"]["framework"] == "verl"
    text = (project.root / "qualify.toml").read_text()
    assert (
        list(plans.parse(text, "plan", STAGES).stages) == ["deps", "native"]
        and '# checkpoint = "{out}/global_step_{step}"' in text
    )
    assert project.qualify("run", "--dry-run").status == 0


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_every_example_is_a_valid_plan_and_templates_say_they_were_not_run(path):
    plan = plans.load(path, STAGES)[0]
    assert plan.stages and plan.text.startswith("# NOT RUN") == (path.parent.name == "templates")
