"""The deps stage, on an interpreter that has nothing of ours."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.packages import install
from support.project import table

COMMIT = "0123456789abcdef0123456789abcdef01234567"
FROM_GIT = {"url": "https://example.invalid/g.git", "vcs_info": {"vcs": "git", "commit_id": COMMIT}}


class Environment:
    def __init__(self, project):
        self.project = project
        self.python, self.site = project.bare_environment()

    def run(self, text=None, name="requirements.lock", env=None, **keys):
        if text is not None:
            self.project.write(name, text)
            keys["lock"] = name
        return self.project.run(table("[subject]", python=self.python, env=env or {}) + table("[deps]", **keys))


@pytest.fixture
def environment(project):
    made = Environment(project)
    install(
        made.site, "alpha", "1.0", requires=["beta>=2", "winonly; sys_platform == 'win32'", "gamma; extra == 'more'"]
    )
    install(made.site, "beta", "2.1+cpu")
    return made


@pytest.mark.parametrize(
    ("lock", "trouble"),
    [
        ("alpha==1.0\nbeta==2.1", {}),
        (
            "\ufeffALPHA == 1.0.0 # why\r\n\r\n--index-url https://example.invalid\r\nbeta==2.1+CPU \\\r\n  --hash=sha256:00\r\n",
            {},
        ),
        ("alpha==1.0\nbeta==2.1\nold==1; python_version < '3'", {}),
        ("alpha==1.0\nbeta==2.1\ngamma==1", {"deps.missing": "fail"}),
        ("alpha==1.0.1\nbeta==2.1", {"deps.drifted": "fail"}),
        ("alpha==1.0\nbeta==2.1+cu130", {"deps.wrong-build": "fail"}),
        ("alpha==1.0+cpu\nbeta==2.1", {"deps.wrong-build": "fail"}),
        ("alpha==1.*\nbeta==2.1", {"deps.unpinned": "warn"}),
        ("alpha>=2\nbeta==2.1", {"deps.drifted": "fail"}),
        ("alpha==1.0", {"deps.unlocked": "warn"}),
        ("alpha[more]==1.0\nbeta==2.1", {"deps.unsatisfied": "fail"}),
        ("alpha==1.0\nbeta==2.1\n-e .", {"deps.unnamed": "warn"}),
        (f"alpha @ git+https://example.invalid/a.git@{COMMIT}\nbeta==2.1", {"deps.wrong-commit": "fail"}),
        ("# nothing\n", {"deps.empty-lock": "incomplete", "deps.unlocked": "warn"}),
    ],
)
def test_requirements_files(environment, lock, trouble):
    ran = environment.run(lock)
    assert ran.trouble == trouble, ran


def test_a_pass_states_its_coverage_and_the_build_it_accepted(environment):
    ran = environment.run("alpha==1.0\nbeta==2.1", exact=True)
    assert (
        "2 of 2 packages as locked" in ran.only("deps.ok")["message"] and "2.1+cpu" in ran.only("deps.build")["message"]
    )
    assert environment.run("alpha==1.0", exact=True).trouble == {"deps.unlocked": "fail"}
    assert environment.run("alpha==1.0\nbeta==9", exact=True, pins=["beta==2.1+cpu"]).trouble == {}


def test_includes_constraints_and_commits(environment):
    install(environment.site, "gitted", "0.1", direct_url=FROM_GIT)
    environment.project.write("more/base.txt", "alpha==1.0\n-c limits.txt")
    environment.project.write("more/limits.txt", "beta==2.1\nunused==5")
    lock = f"-r more/base.txt\n-e git+https://example.invalid/g.git@{COMMIT}#egg=gitted\n"
    assert environment.run(lock).trouble == {}
    assert environment.run(lock.replace("@0123", "@ffff")).trouble == {"deps.wrong-commit": "fail"}


@pytest.mark.parametrize(
    ("name", "lock", "message"),
    [
        ("r.txt", "alpha==1.0\n\nbeta=2", "r.txt:3: not a requirement"),
        ("r.txt", "-r r.txt", "r.txt:1: includes go in a circle"),
        ("r.txt", "-r other.txt", "other.txt is not there"),
        ("pylock.toml", 'lock-version = "2.0"', "lock-version 2.0"),
        ("poetry.lock", '[metadata]\nlock-version = "2.0"', "run `poetry lock`"),
        ("pyproject.toml", "[project]", "not a pylock.toml"),
    ],
)
def test_a_bad_lock_is_bad_input(environment, name, lock, message):
    ran = environment.run(lock, name)
    assert ran.status == 2 and message in ran.err and not environment.project.bundle.exists()


PYLOCK = """
lock-version = "1.0"
created-by = "test"
extras = ["more"]
default-groups = ["base"]
[[packages]]
name = "alpha"
version = "1.0"
marker = "'base' in dependency_groups"
[[packages]]
name = "beta"
version = "2.1"
marker = "sys_platform == 'linux'"
[[packages]]
name = "beta"
version = "3"
marker = "sys_platform != 'linux'"
[[packages]]
name = "gamma"
version = "1"
marker = "'more' in extras"
"""
POETRY = """
[[package]]
name = "alpha"
version = "1.0"
groups = ["main"]
[[package]]
name = "beta"
version = "2.1"
groups = ["main", "dev"]
markers = {main = "python_version >= '3'", dev = "sys_platform == 'win32'"}
[[package]]
name = "gamma"
version = "1"
groups = ["main"]
markers = 'extra == "more"'
[[package]]
name = "linter"
version = "1"
groups = ["dev"]
[metadata]
lock-version = "2.1"
"""


@pytest.mark.parametrize(("name", "lock"), [("pylock.toml", PYLOCK), ("poetry.lock", POETRY)], ids=["pylock", "poetry"])
def test_toml_locks_follow_markers_and_extras(environment, name, lock):
    assert environment.run(lock, name, exact=True).trouble == {}
    assert environment.run(lock, name, extras=["more"]).only("deps.missing")["where"] == "gamma"
    assert environment.run(lock.replace('"2.1"', '"2.2"', 1), name).only("deps.drifted")["where"] == "beta"


def test_a_lock_for_another_python_platform_or_group(environment):
    ran = environment.run('requires-python = "<3"\nenvironments = ["os_name == \'nt\'"]' + PYLOCK, "pylock.toml")
    assert ran.trouble == {"deps.wrong-python": "fail", "deps.wrong-platform": "fail"}
    assert environment.run(POETRY, "poetry.lock", groups=["dev"]).only("deps.missing")["where"] == "linter"


def test_a_lock_from_real_uv(project):
    made = Environment(project)
    (wheels := project.root / "wheels").mkdir()
    for name in ("alpha", "gamma", "winonly", "linter"):
        with zipfile.ZipFile(wheels / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    project.write(
        "pyproject.toml",
        """
        [project]
        name = "mine"
        version = "0"
        requires-python = ">=3.11"
        dependencies = ["alpha", "winonly; sys_platform == 'win32'"]
        optional-dependencies = { more = ["gamma"] }
        [dependency-groups]
        dev = ["linter"]
        """,
    )
    uv = [
        Path(sys.executable).with_name("uv"),
        "lock",
        "--offline",
        "--no-cache",
        "--no-index",
        "--find-links",
        wheels,
        "--python",
        sys.executable,
    ]
    subprocess.run(uv, cwd=project.root, check=True, timeout=60)
    assert made.run(lock="uv.lock").only("deps.missing")["where"] == "alpha"
    install(made.site, "alpha", "1.0")
    assert made.run(lock="uv.lock").trouble == {}
    assert made.run(lock="uv.lock", extras=["more"]).only("deps.missing")["where"] == "gamma"
    assert made.run(lock="uv.lock", extras=["no-such"]).trouble == {"deps.lock-unread": "incomplete"}
    install(made.site, "linter", "2.0")
    assert made.run(lock="uv.lock").trouble == {"deps.drifted": "fail"}


def test_markers_are_the_subjects_own(environment):
    (environment.site / "sitecustomize.py").write_text("import platform; platform.machine = lambda: 'riscv64'")
    assert environment.run("alpha==1.0\nbeta==2.1\nrv==1; platform_machine == 'riscv64'").trouble == {
        "deps.missing": "fail"
    }


def test_disjoint_pins_on_a_third_package(environment):
    install(environment.site, "parser", "1", requires=["beta==4.9"])
    assert "parser 1 needs beta==4.9" in environment.run().only("deps.unsatisfied")["message"]


def test_a_package_installed_twice(environment):
    install(environment.site, "alpha", "0.9")
    assert environment.run().trouble == {"deps.doubly-installed": "fail"}


def test_files_against_record(environment):
    (environment.site / "alpha/__init__.py").write_text("patched = True")
    (environment.site / "beta/__init__.py").unlink()
    assert environment.run().trouble == {"deps.file-changed": "fail", "deps.file-missing": "fail"}
    assert environment.run(files=False).trouble == {}


def test_two_owners_of_one_file(environment):
    for name in ("left", "right"):
        install(environment.site, name, "1", {"space/__init__.py": "", f"space/{name}.py": ""})
    assert environment.run().trouble == {}
    for name in ("triton", "triton-fork"):
        install(environment.site, name, "1", {"triton/__init__.py": f"name = {name!r}"})
    ran = environment.run()
    assert (
        ran.trouble == {"deps.shared-file": "fail"}
        and "RECORD of triton-fork" in ran.only("deps.shared-file")["actual"]
    )


def test_a_package_shadowed_on_the_path(environment):
    environment.project.write("elsewhere/alpha.py", "raise SystemExit('never run')")
    assert environment.run().trouble == {}
    assert environment.run(env={"PYTHONPATH": "elsewhere"}).trouble == {"deps.shadowed": "fail"}
    environment.project.write("alpha.py", "")
    assert environment.run().trouble == {"deps.shadowed": "warn"}


def test_an_editable_checkout_behind_an_old_copy(environment):
    checkout = environment.project.write("checkout/mine/__init__.py", "").parents[1]
    url = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    install(environment.site, "mine", "1", {"mine.pth": str(checkout)}, direct_url=url)
    assert environment.run().trouble == {}
    (environment.site / "mine.py").touch()
    assert environment.run().only("deps.shadowed")["actual"].endswith("site-packages/mine.py")


def test_a_cuda_build_against_the_declared_driver(environment):
    install(environment.site, "torch", "2.14.1", {"torch/__init__.py": "", "torch/version.py": "cuda: str = '13.0'"})
    assert environment.run(driver="580.65").trouble == {}
    assert environment.run(driver="575.57").trouble == {"deps.driver-too-old": "fail"}
