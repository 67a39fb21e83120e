"""The manual's examples are run or parsed, and its links lead somewhere."""

import re
import subprocess
import sys
import venv

import pytest

from qualification.core import plan as plans
from qualification.stages import STAGES
from support.project import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_plans_are_valid(page):
    for target, anchor in re.findall(r"(?<!\")\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), f"{target}#{anchor}"
    for text in blocks(page, "toml"):
        if text.startswith("["):
            plans.parse(text, page.name, STAGES)


@pytest.mark.slow
def test_the_tutorial(project, frameworks):
    """Its second environment already sees the packages that it installs, which spares a download."""
    venv.create(project.root / ".venv", symlinks=True)
    ours, theirs = (next(own.glob("lib/*/site-packages")) for own in (project.root / ".venv", frameworks.parents[1]))
    (ours / "frameworks.pth").write_text(str(theirs))
    wheel = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", project.tmp]
    source = project.root.parent / "source"
    source.mkdir()
    subprocess.run(
        ["cp", "-r", "pyproject.toml", "README.md", "LICENSE", "qualification", source], cwd=ROOT, check=True
    )
    subprocess.run([*wheel, source], check=True, timeout=200)

    page = ROOT / "docs/tutorial.md"
    script = "".join(f'{block}echo "status $?"\n' for block in blocks(page, "sh"))
    env = project.env | {"QUALIFY": str(next(project.tmp.glob("*.whl"))), "PYTHONPATH": ""}
    done = subprocess.run(
        ["bash", "-c", script], cwd=project.root, env=env, capture_output=True, text=True, timeout=550
    )
    assert re.findall(r"^status (\d+)", done.stdout, re.MULTILINE) == list("001000"), done.stdout + done.stderr
    printed, (shown,) = (" ".join(done.stdout.replace("|", " ").split()), blocks(page, "text"))
    assert all(" ".join(part.split()) in printed for part in shown.replace("|", " ").split("…")), done.stdout
