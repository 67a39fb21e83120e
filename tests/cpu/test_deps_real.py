"""Environments as their own tools make them: conda, uv, and pip with an editable checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.packages import install
from support.project import table

UV = Path(sys.executable).with_name("uv")


def call(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True, timeout=400).stdout


def audit(project, python, lock=None, **keys):
    if lock is not None:
        keys["lock"] = project.write("lock.txt", lock).name
    return project.run(table("[subject]", python=python) + table("[deps]", **keys), "--strict")


def wheel(folder, name, version, requires=""):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as file:
        info = f"{name}-{version}.dist-info"
        file.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}")
        file.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        file.writestr(f"{info}/RECORD", "")
    return file.filename


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_a_conda_forge_environment(project):
    home = project.root.parent / "conda"
    call("micromamba", "create", "-qy", "-p", home, "-c", "conda-forge", "python=3.12", "pip", "numpy", "requests")
    python = home / "bin/python"
    locks = [
        call(python, "-m", "pip", "freeze"),
        call("micromamba", "env", "export", "-p", home),
        call("micromamba", "env", "export", "--explicit", "--md5", "-p", home),
        call("micromamba", "list", "--export", "-p", home),
    ]
    assert [audit(project, python, lock).trouble for lock in locks] == [{}] * 4
    call(python, "-m", "pip", "install", "--no-index", wheel(project.root / "wheels", "idna", "3.0"))
    assert [audit(project, python, lock).only("deps.drifted")["where"] for lock in locks] == ["idna"] * 4
    changed = next(home.glob("lib/python3.12/site-packages/requests/api.py"))
    changed.unlink()  # It is a link into conda's cache.
    changed.write_text("patched = True")
    assert audit(project, python).trouble == {"deps.file-changed": "fail"}


@pytest.fixture
def like_conda(project):
    python, site = project.bare_environment()
    install(site, "alpha", "1.0", direct_url={"url": "file:///build/alpha_17/work", "dir_info": {}})
    (site / "alpha-1.0.dist-info/INSTALLER").write_text("conda\n")
    (python.parents[1] / "conda-meta").mkdir()
    paths = '{"paths": [{"_path": "site-packages/alpha-1.0.dist-info/METADATA"}]}'
    record = f'{{"name": "py-alpha", "version": "1.0", "build": "h1_0", "md5": "ab", "paths_data": {paths}}}'
    (python.parents[1] / "conda-meta/py-alpha-1.0-h1_0.json").write_text(record)
    return python


@pytest.mark.parametrize(
    ("lock", "rule"),
    [
        ("alpha @ file:///build/alpha_17/work", ""),
        ("alpha @ file:///build/alpha_18/work", "drifted"),
        ("\ufeff# platform: linux-64\r\n\r\npy-alpha=1.0=h1_0\r\n", ""),
        ("py-alpha=1.1=h1_0", "drifted"),
        ("py-alpha=1.0=h2_0", "wrong-build"),
        ("py-alpha=1.0=h1_0\nbeta=2=pypi_0", "missing"),
        ("dependencies:\n- conda-forge::py-alpha=1.0=h1_0", ""),
        ("dependencies:\n- py-alpha=1", "unpinned"),
        ("dependencies:\n- py-alpha>=2", "drifted"),
        ("dependencies:\n- py-alpha==1.0\n- pip:\n  - beta==2", "missing"),
        ("@EXPLICIT\nhttps://example.invalid/noarch/py-alpha-1.0-h1_0.conda#ab", ""),
        ("@EXPLICIT\nhttps://example.invalid/noarch/py-alpha-1.0-h1_0.conda#cd", "drifted"),
    ],
)
def test_condas_locks(project, like_conda, lock, rule):
    assert list(audit(project, like_conda, lock).trouble) == [f"deps.{rule}"] * bool(rule)


def test_an_exact_uv_sync_with_overrides(project):
    wheel(wheels := project.root / "wheels", "alpha", "1.0", "Requires-Dist: beta<2\nRequires-Dist: gamma\n")
    wheel(wheels, "beta", "2.0")
    wheel(wheels, "gamma", "1.0")
    project.write(
        "pyproject.toml",
        """
        project = { name = "mine", version = "0", requires-python = ">=3.11", dependencies = ["alpha"] }
        tool.uv.override-dependencies = ["beta>=2", "gamma; sys_platform == 'never'"]
        """,
    )
    call(
        UV, "sync", "--offline", "--no-cache", "--no-index", "-f", wheels, "--python", sys.executable, cwd=project.root
    )
    plan = table("[subject]", python=".venv/bin/python")
    ran = project.run(plan + table("[deps]", lock="uv.lock", exact=True), "--strict")
    assert ran.status == 0 and [own["where"] for own in ran.findings if own["rule"] == "deps.overridden"] == [
        "beta",
        "gamma",
    ]
    assert project.run(plan + "[deps]").trouble == {"deps.unsatisfied": "fail"}


@pytest.mark.parametrize("remote", [True, False])
def test_a_freeze_of_an_editable_checkout(project, remote):
    python, site = project.bare_environment()
    checkout = project.write("checkout/mine/__init__.py", "").parents[1]
    url = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    install(site, "mine", "1", {"mine.pth": str(checkout)}, direct_url=url)
    project.commit("checkout")
    if remote:
        project.git("remote", "add", "origin", "https://example.invalid/mine.git", folder="checkout")
    lock = call(sys.executable, "-m", "pip", "--python", python, "freeze")
    assert ("git+https" in lock) == remote and audit(project, python, lock).status == 0
    if remote:
        project.write("checkout/mine/__init__.py", "changed = True")
        assert audit(project, python, lock).trouble == {"deps.wrong-commit": "warn"}
        project.commit("checkout")
        assert audit(project, python, lock).trouble == {"deps.wrong-commit": "fail"}


def test_an_emptied_metadata_folder_beside_the_real_one(project):
    python, site = project.bare_environment()
    install(site, "tensor-lib", "2.0")
    (site / "other-1.0.dist-info").mkdir()
    assert audit(project, python, "tensor-lib==2.0").trouble == {"deps.bad-metadata": "warn"}
    (site / "tensor_lib-1.0.dist-info").mkdir()
    assert "0 of 1" in audit(project, python, "tensor-lib==2.0").json["stages"]["deps"]["coverage"]


def test_the_interpreters_of_workers(project):
    python, site = project.bare_environment()
    for name in ("alpha", "beta"):
        install(site, name, "1")
    shutil.copytree(python.parents[1], worker := project.root / "workers/one", symlinks=True)
    keys = {"interpreters": ["workers/*/bin/python"]}
    assert audit(project, python, **keys).status == 0
    for path in (theirs := worker / site.relative_to(python.parents[1])).glob("beta*"):
        shutil.rmtree(path)
    assert audit(project, python, "alpha==1\nbeta==1", **keys).status == 0
    install(theirs, "beta", "2")
    assert audit(project, python, **keys).only("deps.interpreters-differ")["actual"] == "beta 2"
    assert audit(project, python, **keys, same=["beta"]).trouble == {"deps.interpreters-differ": "fail"}
    assert "workers/one" in audit(project, python, "alpha==1\nbeta==1", **keys).only("deps.drifted")["where"]
    assert audit(project, python, interpreters=["nowhere/*"]).status == 2
