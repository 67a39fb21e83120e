"""The reports, read by the real consumers: an XML parser, a Markdown renderer and Chromium."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from support.project import Project, table
from support.toy import toy

HOSTILE = '<script>document.title=1</script><img src="x.png" onerror="document.title=1"> | [a](b) **c** `d` &amp;'
PLAN = (
    table(
        "[[tests]]",
        name=HOSTILE,
        command=["{python}", "-c", f"print({HOSTILE!r}, '\\x1b[2J\\0', '\\n::error::forged'); exit(1)"],
    )
    + table("[[tests]]", name="fine", command=["true"])
    + toy("frozen", name="idle")
    + table("[[resume]]", reference="grpo", fault="drop-optimizer")
)
BROWSE = """
import json, os, sys
from playwright.sync_api import sync_playwright
seen = []
with sync_playwright() as playwright:
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    browser = playwright.chromium.launch(executable_path=sys.argv[1], args=quiet)
    for scheme in ("light", "dark"):
        for width in (1200, 360):
            page, requests = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}), []
            page.on("request", lambda request: requests.append(request.url))
            page.goto(sys.argv[2])
            seen.append(page.evaluate('''() => ({
                overflow: document.documentElement.scrollWidth - innerWidth,
                background: getComputedStyle(document.body).backgroundColor,
                active: document.querySelectorAll("script, img, a, iframe, link").length,
                verdictTop: document.querySelector("h1").getBoundingClientRect().top,
                headings: [...document.querySelectorAll("h1, h2")].map(e => e.innerText),
                matrix: [...document.querySelectorAll(".matrix tbody tr")].map(r => [...r.cells].map(c => c.innerText)),
                differing: [...document.querySelectorAll(".grid tr:has(.differs) th")].map(e => e.innerText),
                curves: document.querySelectorAll("polyline").length,
                text: document.body.innerText,
            })''') | {"requests": requests})
    browser.close()
print(json.dumps(seen))
"""
pytestmark = pytest.mark.xdist_group("reports")


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reports"))
    project.ran = project.run(
        PLAN, GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=str(project.write("summary.md", "earlier\n"))
    )
    return project


def test_junit_shows_failed_and_incomplete_entries_as_red(failed):
    root = ElementTree.parse(failed.bundle / "junit.xml").getroot()
    cases = {case.get("name"): case[0].tag for case in root.iter("testcase")}
    assert cases == {HOSTILE: "failure", "fine": "system-out", "idle": "error", "grpo": "failure"}
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["4", "2", "1"]


def test_the_subjects_text_stays_text_in_markdown(failed):
    tokens = MarkdownIt().enable("table").parse((failed.bundle / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close", "html_inline"}
    assert {child.content for child in inline if child.type == "html_inline"} == {"<br>"}
    assert HOSTILE in [child.content for child in inline]


def test_github_gets_a_summary_and_annotations_that_cannot_be_forged(failed):
    assert (failed.root / "summary.md").read_text().startswith("earlier\n# qualify: FAIL")
    commands = [line for line in failed.ran.err.splitlines() if line.startswith("::")]
    assert len(commands) == 3 and all(line.startswith("::error title=") for line in commands)
    shown = failed.qualify("verify", failed.bundle).out
    assert (
        "::error::forged" in shown
        and "\x1b" not in shown
        and not any(line.lstrip().startswith("::") for line in shown.splitlines())
    )


@pytest.mark.slow
def test_the_page_in_chromium(failed, frameworks):
    command = [frameworks, "-c", BROWSE, shutil.which("chromium"), (failed.bundle / "report.html").as_uri()]
    views = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=300).stdout)
    assert len({view["background"] for view in views}) == 2
    for view in views:
        assert (view["overflow"], view["active"], len(view["requests"])) == (0, 0, 1) and view["verdictTop"] < 100
        assert view["headings"][:4] == ["Fail", "Findings", "Not shown", "Trainers"] and HOSTILE in view["text"]
        assert ["grpo (reference)", "fail", "not run", "not run", "not measured"] in view["matrix"]
        assert ["ppo", "not run", "not run", "not run", "not measured"] in view["matrix"]
        assert view["differing"][:2] == ["weights", "optimizer"] and view["curves"] == 6
