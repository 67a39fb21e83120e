import os
import shutil
import sys

import pytest

from qualification.core import plan as plans
from qualification.scaffold import survey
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


def looked_at(project, files, *given):
    for name, text in files.items():
        project.write(name, text)
    return survey.look(project.root, None, given)


MAIN = "if __name__ == '__main__':\n    main()\n"
CHOICES = {
    "no benchmark": ({"bench.py": LOOP, "benchmarks/train.py": LOOP, "loop.py": LOOP}, "{python} loop.py"),
    "only a benchmark": ({"bench.py": LOOP, "README.md": "python bench.py"}, ""),
    "no tokenizer": (
        {"train_vocab.py": "trainer = BpeTrainer()\ntokenizer.train(files, trainer)", "train_tokenizer.py": MAIN}
        | {"README.md": "python train_tokenizer.py", "loop.py": LOOP},
        "{python} loop.py",
    ),
    "no estimator": ({"cluster.py": "import sklearn, torch\nkmeans.fit(rows)", "loop.py": LOOP}, "{python} loop.py"),
    "no sampler that imports the model": (
        {
            "train.py": LOOP,
            "run_sampling.py": "from train import Model\n" + MAIN,
            "README.md": "python run_sampling.py",
        },
        "{python} train.py",
    ),
    "no data script or conversion": (
        {"make_sft_data.py": MAIN, "convert_sft.py": MAIN, "go.py": LOOP}
        | {"README.md": "python make_sft_data.py\npython convert_sft.py\npython go.py --small"},
        "{python} go.py --small",
    ),
    "the first stage": (
        {"train_agent.py": LOOP, "train_sft.py": LOOP, "train_pretrain.py": LOOP},
        "{python} train_pretrain.py",
    ),
    "an example last": ({"examples/train.py": LOOP, "tools/ppo.py": LOOP}, "{python} tools/ppo.py"),
    "a trainer class of the project's": (
        {
            "lib/trainer.py": "def run():\n    loss.backward()",
            "jobs/adder.py": "from lib.trainer import Trainer\nTrainer()",
        },
        "{python} -m jobs.adder",
    ),
    "a library's loop": (
        {"train.py": "from library import main\n" + MAIN, "README.md": "python train.py a.yaml"},
        "{python} train.py a.yaml",
    ),
    "a fresh start on one host": (
        {
            "train.py": LOOP,
            "README.md": "python train.py --resume\npython train.py config/eval_big.py\npython train.py --data {name}\n"
            "torchrun --nnodes=2 train.py\ntorchrun --nproc_per_node N train.py\npython train.py --small",
        },
        "{python} train.py --small",
    ),
    "uv run": ({"train.py": LOOP, "README.md": "uv run train.py \\\r\n  --small\r\n"}, "{python} train.py --small"),
    "a folder and a variable": (
        {"loops/train.py": LOOP, "README.md": "cd loops && THREADS=1 python train.py"},
        "env -C loops THREADS=1 {python} train.py",
    ),
    "the project's own program": (
        {
            "pyproject.toml": "[project.scripts]\nacme = 'acme.cli:main'",
            "acme/cli.py": "def main(): ...",
            "extensions/pretrain.py": LOOP,
            "README.md": "acme download small\nacme finetune small",
        },
        "acme finetune small",
    ),
    "no script that installs or evaluates": (
        {
            "all.sh": "uv sync\npython train.py",
            "score.sh": "# after train.py\ntorchrun evaluate.py",
            "evaluate.py": MAIN,
        }
        | {"train.py": LOOP, "README.md": "bash all.sh\nbash score.sh"},
        "{python} train.py",
    ),
    "files that do not parse": (
        {"pyproject.toml": "[", "broken.py": "loss.backward(", "train.py": LOOP, "README.md": "acme 'train\ncd\nA=1"},
        "{python} train.py",
    ),
}


@pytest.mark.parametrize("kind", CHOICES)
def test_the_command_is_the_one_that_a_newcomer_would_train_with(project, kind):
    files, command = CHOICES[kind]
    assert looked_at(project, files).command == command.split()


TRAINER = "from transformers import Trainer\nTrainer(model).train()\n"
USES = {
    "a tokenizer": ({"train.py": "from transformers import AutoTokenizer\nAutoTokenizer()\n" + LOOP}, "PyTorch"),
    "an unused import": ({"train.py": "from transformers import Trainer\n" + LOOP}, "PyTorch"),
    "a class of the same name": (
        {"train.py": "import transformers\nclass Trainer: ...\nTrainer()\n" + LOOP},
        "PyTorch",
    ),
    "another script's": ({"train.py": LOOP, "other.py": TRAINER}, "PyTorch"),
    "helpers of TRL": ({"train.py": "from trl import TrlParser\nTrlParser()\n" + LOOP}, "PyTorch"),
    "a seed from Lightning": ({"train.py": "import lightning\nlightning.seed_everything(0)\n" + LOOP}, "PyTorch"),
    "the Trainer": ({"train.py": TRAINER}, "Hugging Face Trainer"),
    "a subclass in a module": (
        {"train.py": "import torch\nfrom own import go\ngo()", "own/__init__.py": "from .loop import go"}
        | {"own/loop.py": "import transformers as t\nclass Own(t.Seq2SeqTrainer): ...", "README.md": "python train.py"},
        "Hugging Face Trainer",
    ),
    "DeepSpeed": ({"train.py": "import deepspeed, transformers\ndeepspeed.initialize()\n" + LOOP}, "DeepSpeed"),
    "Lightning's older name": ({"train.py": "import pytorch_lightning as pl\npl.Trainer().fit(model)"}, "Lightning"),
    "a TRL configuration": ({"sft.yaml": "model_name_or_path: m\ndataset_name: d"}, "TRL"),
    "a launch script": ({"run.sh": 'torchrun "$ROOT/src/go.py"', "src/go.py": TRAINER}, "Hugging Face Trainer"),
    "a framework's own program": ({"run.sh": "python3 -m verl.trainer.main_ppo a=1"}, "verl"),
    "no command": ({"model.py": "import transformers"}, ""),
}


@pytest.mark.parametrize("kind", USES)
def test_a_framework_is_named_only_if_the_command_uses_it(project, kind):
    files, name = USES[kind]
    for package in ("transformers", "trl"):
        project.write(f".venv/lib/python3.11/site-packages/{package}/__init__.py", "")
    project.write(".venv/pyvenv.cfg", "")
    program(project.root / ".venv/bin/python")
    assert looked_at(project, files).framework == name


def test_the_framework_is_that_of_a_command_that_is_given(project):
    found = looked_at(project, {"train.py": LOOP, "other.py": TRAINER}, "python", "other.py")
    assert found.framework == "Hugging Face Trainer"


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return path


@pytest.mark.parametrize(
    ("path", "active", "has_torch", "expected"),
    [
        ("theirs", "", False, "python"),
        ("system", "", False, "python3"),
        ("theirs", "theirs", False, "python"),
        ("system", "theirs", False, "{tmp}/theirs/bin/python"),
        # The bare name would lead to qualify's own.
        ("own theirs", "own", False, "{tmp}/theirs/bin/python"),
        ("own theirs", "", True, "python"),
        ("own", "own", False, ""),
    ],
)
def test_the_interpreter_is_found_on_the_path(project, monkeypatch, path, active, has_torch, expected):
    for name in ("own/bin/python", "own/bin/python3", "theirs/bin/python", "system/bin/python3"):
        program(project.tmp / name)
    if has_torch:
        (project.tmp / "own/lib/python3.11/site-packages/torch").mkdir(parents=True)
    monkeypatch.setattr(sys, "prefix", str(project.tmp / "own"))
    monkeypatch.setenv("PATH", os.pathsep.join(str(project.tmp / name / "bin") for name in path.split()))
    monkeypatch.setenv("VIRTUAL_ENV", str(project.tmp / active) if active else "")
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    assert looked_at(project, {}).python == expected.format(tmp=project.tmp)


def test_an_environment_in_the_project_that_only_runs_qualify_is_passed_over(project, monkeypatch):
    for name in (".venv-qualify", "venv"):
        program(project.root / name / "bin/python")
        project.write(f"{name}/pyvenv.cfg", "")
    monkeypatch.setattr(sys, "prefix", str(project.root / ".venv-qualify"))
    assert looked_at(project, {}).python == "venv/bin/python"


def test_a_command_that_changes_its_folder_runs_on_the_interpreter_of_the_path(project):
    project.write("loops/rate.txt", "0.1")
    project.write(
        "loops/train.py",
        """
        import torch

        torch.manual_seed(0)
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), float(open("rate.txt").read()))
        for _ in range(20):
            model(torch.randn(4, 2)).square().mean().backward(), optimizer.step(), optimizer.zero_grad()
        """,
    )
    project.write("README.md", "cd loops && HF_TOKEN=x7f3a9c1e python train.py")
    project.env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.defpath])
    assert project.qualify("init").status == 0
    plan = (project.root / "qualify.toml").read_text()
    assert 'python = "python"' in plan and "x7f3a9c1e" not in plan
    ran = project.run(None, "--stage", "training", HF_TOKEN="x7f3a9c1e")
    assert ran.status == 0, ran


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
