"""A stage, a framework, an objective and a rule each take one declaration and one entry in a registry."""

import json
import re
import types
from xml.etree import ElementTree

import pytest

from qualification import frameworks
from qualification.checkpoints.diff import diff
from qualification.checkpoints.layouts import STAMP, Layout
from qualification.core.catalogue import Rule
from qualification.core.command import Exit
from qualification.core.diagnosis import Basis, Cause
from qualification.core.facts import Fact
from qualification.core.findings import FAIL, Outcome
from qualification.core.folder import Folder, Recorder
from qualification.core.redactor import Redactor
from qualification.core.sections import Section
from qualification.core.stage import Entry, Stage
from qualification.engine import explain, publish, run, verify
from qualification.engine.collect import Silent
from qualification.evidence import intoto
from qualification.frameworks.framework import Framework
from qualification.oracle import divergences
from qualification.scaffold import survey
from qualification.stages import STAGES, learning
from qualification.stages.objectives import definitions, diagnose
from qualification.stages.objectives.definition import Definition
from support.history import History
from support.project import ROOT

LINES, TEXT = Fact("lines", int), Fact("text", str)
RULES = types.SimpleNamespace(LONG=Rule("length.too-long", (FAIL,), "The file has too many lines.", "Split it."))


class Length(Entry, frozen=True, kw_only=True):
    file: str
    most: int


def judge_length(config, folder):
    lines = len(folder.text("copy").splitlines())
    findings = [RULES.LONG(config.file, f"{lines} lines")] if lines > config.most else []
    return Outcome(findings, f"{lines} lines", LINES(lines) | TEXT(folder.text("copy")))


LENGTH = Stage(
    Length,
    lambda config, session, out: out.write("copy", (session.base / config.file).read_bytes()),
    judge_length,
    lambda config, subject: [f"count {config.file}"],
    RULES,
    public=(LINES,),
    report=lambda entries: [Section("Lengths", terms={name: str(LINES.of(e.facts)) for name, e in entries.items()})],
)


def run_here(project, plan):
    options = run.Options(plan=project.write("qualify.toml", plan), out=project.root / "bundle", work=project.tmp)
    return run.run(run.prepare(options), Silent())


def test_a_new_stage_is_run_reported_verified_published_and_explained(project, monkeypatch):
    monkeypatch.setitem(STAGES, "length", LENGTH)
    project.write("notes.txt", "private\nwords\n")
    result = run_here(project, '[[length]]\nname = "notes"\nfile = "notes.txt"\nmost = 1\n')
    (finding,) = result.manifest.stages["length"].findings
    assert (result.manifest.verdict, finding.rule, finding.hint) == ("fail", "length.too-long", "Split it.")
    assert "<dt>notes</dt><dd>2</dd>" in (result.folder / "report.html").read_text()
    assert ElementTree.parse(result.folder / "junit.xml").find("*/testcase/failure").get("type") == finding.rule
    verified = verify.verify(result.folder)
    assert not verified.problems
    summary, _ = publish.publish(verified, project.root / "public", None)
    assert summary.stages["length"].entries[0].facts == {"lines": 2}
    assert intoto.statement(result.manifest, "", "")["predicate"]["failedTests"] == ["length/notes"]
    assert explain.explain("length.too-long") == RULES.LONG and explain.explain("length.timeout")


def test_a_new_framework_reaches_init_diff_recipes_and_diagnoses(project):
    own = Framework(
        "Acme",
        "acme",
        checkpoint="{out}/save-{step}",
        layout=Layout("Acme", r"acme\.json/version", {r"acme\.json/host": STAMP}),
        options={"group_size": ["siblings"]},
        known_issues=[lambda split: [Cause(Basis.KNOWN_ISSUE, f"Acme forgets at {split.update}")]],
    )
    for side in "ab":
        project.write(f"{side}/acme.json", json.dumps({"version": 1, "host": side}))
    assert not diff(project.root / "a", project.root / "b", known=frameworks.layouts()).equal
    frameworks.FRAMEWORKS.insert(0, own)
    try:
        assert diff(project.root / "a", project.root / "b", known=frameworks.layouts()).equal
        project.write("train.py", "import acme\n")
        assert survey.look(project.root, None).trainer.checkpoint == "{out}/save-{step}"
        plan = '[[recipe]]\ncommand = ["srun", "--siblings", "4"]\nexpect = { group_size = 4 }\n'
        assert run_here(project, plan).manifest.verdict == "pass"
        history = History(project.tmp, lambda step, resumed: {"x": resumed})
        assert "check whether Acme forgets at 2" in history.only("resume.diverged")["message"]
    finally:
        frameworks.FRAMEWORKS.remove(own)


@pytest.mark.parametrize("broken", [False, True])
def test_a_new_objective_with_a_new_parameter_fails_a_wrong_function(project, monkeypatch, broken):
    def oracle(batch, *, sharpness=2.0):
        return divergences.k2(batch)

    monkeypatch.setitem(definitions.DEFINITIONS, "sharp", Definition(definitions.ESTIMATOR, oracle, "a new one"))
    if broken:
        monkeypatch.setattr(diagnose, "search", lambda *_: 1 / 0)
    project.write("own.py", "def wrong(batch): return (batch['logprobs'] - batch['ref_logprobs']) ** 3")
    (finding,) = (
        run_here(project, '[[objectives]]\nfunction = "own:wrong"\ndefinition = "sharp"')
        .manifest.stages["objectives"]
        .findings
    )
    assert (finding.rule, finding.verdict) == ("objectives.wrong-gradient", "fail")


@pytest.mark.parametrize(("flipped", "rules"), [(0.05, []), (0.9, ["learning.control-learnt"])])
def test_a_rise_that_the_flipped_loss_shares_shows_nothing(tmp_path, flipped, rules):
    config, out = learning.Config(reference="grpo", seeds=2, updates=10), Recorder(Folder(tmp_path), Redactor())
    for name, (arm, _) in config.runs.items():
        out.record(f"{name}/exit.json", Exit((), "", 0, 1.0, 60))
        out.record(f"{name}/rewards.json", [flipped if arm == "flipped" else 0.9] * 10)
    assert [finding.rule for finding in learning.judge(config, out.folder).findings] == rules


def test_the_engine_and_the_reports_name_no_stage():
    folders = [ROOT / "qualification" / name for name in ("engine", "evidence", "core")]
    sources = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".j2")]
    named = re.compile(rf"""["']({'|'.join(set(STAGES) - {'tests'})})["']""")
    assert len(sources) > 30 and not [path.name for path in sources if named.search(path.read_text())]


def test_every_rule_is_declared_once_and_the_manual_has_them_all(project):
    rules = explain.catalogue()
    assert len({rule.id for rule in rules}) == len(rules) > 180 and all(rule.meaning and rule.advice for rule in rules)
    assert project.qualify("explain").out == (ROOT / "docs/rules.md").read_text(), "qualify explain > docs/rules.md"
    assert project.qualify("explain", "Tests.Timeout", "--json").json["id"] == "tests.timeout"
    misspelt = project.qualify("explain", "resume.diverges")
    assert misspelt.status == 2 and "`resume.diverged`" in misspelt.err
    assert project.qualify("explain", "nonsense.timeout").status == 2
