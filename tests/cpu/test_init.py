import shutil

import pytest

from qualification.core import plan as plans
from qualification.stages import STAGES
from support.project import ROOT, table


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


LOOP = "import torch\nfor step in range(3):\n    loss.backward()\n"
SCRIPT = ["{python}", "train.py"]
PROJECTS = {
    "a script": ({"train.py": LOOP, "plot.py": "print(1)"}, SCRIPT),
    "Lightning in a package": (
        {
            "app/__init__.py": "",
            "app/fit.py": "def go():\n    trainer.fit(model)\n",
            "app/main.py": "from app.fit import go\ngo()\n",
        },
        ["{python}", "-m", "app.main"],
    ),
    "a TRL configuration": (
        {"recipes/dpo.yaml": "model_name_or_path: m\r\ndataset_name: d\r\n", "ci.yaml": "steps: []"},
        ["trl", "dpo", "--config", "recipes/dpo.yaml"],
    ),
    "a launch script": (
        {"run.sh": "torchrun --nproc-per-node 2 src/go.py", "job.sh": "srun torchrun src/go.py", "src/go.py": LOOP},
        ["bash", "run.sh"],
    ),
    "arguments that the README gives": (
        {
            "train.py": "parser.add_argument('data')\n" + LOOP,
            "README.md": "```\n$ python train.py \\\n  'my rows'\n```",
        },
        [*SCRIPT, "my rows"],
    ),
    "a script that needs a folder": (
        {"train.py": "parser.add_argument('-o', '--output_dir', required=True)\n" + LOOP},
        [*SCRIPT, "--output_dir", "{out}"],
    ),
    "a script that needs ranks": (
        {"train.py": "dist.init_process_group('gloo')\n" + LOOP},
        ["torchrun", "--standalone", "--nproc-per-node", "2", "train.py"],
    ),
}


@pytest.mark.parametrize("kind", PROJECTS)
def test_init_finds_the_training_command(project, kind):
    files, command = PROJECTS[kind]
    for name, text in files.items():
        project.write(name, text)
    assert project.qualify("init").status == 0
    (entry,) = plans.load(project.root / "qualify.toml", STAGES)[0].stages["training"]
    assert list(entry.command) == command


@pytest.mark.parametrize("script", ["import verl", "parser.add_argument('--data', required=True)\n" + LOOP])
def test_without_a_trainer_the_plan_cannot_pass_until_one_is_given_or_declined(project, script):
    project.write("train.py", script)
    python = project.bare_environment()[0]
    assert "cannot pass" in project.qualify("init", "--python", python).out
    ran = project.run(None, "--stage", "training")
    assert (ran.status, ran.trouble) == (3, {"training.no-command": "incomplete"}), ran

    assert project.qualify("init", "--force", "--python", python, "--no-trainer").status == 0
    project.write("qualify.toml", (project.root / "qualify.toml").read_text() + table("[[tests]]", command=["true"]))
    ran = project.qualify("run", "--stage", "tests")
    assert ran.status == 0 and ran.out.startswith("No trainer of yours ran"), ran

    assert project.qualify("init", "--force", "--", "python", "train.py", "--data", "x").status == 0
    assert plans.load(project.root / "qualify.toml", STAGES)[0].stages["training"][0].command[-2:] == ("--data", "x")


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_every_example_is_a_valid_plan_and_templates_say_what_has_run(path):
    plan = plans.load(path, STAGES)[0]
    assert plan.stages and plan.text.startswith(("# NOT RUN", "# RUN IN PART")) == (path.parent.name == "templates")
