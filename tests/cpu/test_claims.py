"""What a bundle only claims is never shown or published as a fact."""

import json
import shutil

import pytest

from qualification.engine import judge
from qualification.engine import run as runner
from qualification.engine.collect import Silent
from qualification.engine.verify import verify
from qualification.stages import STAGES
from support.project import ROOT, reseal, table

GREEN = table("[[tests]]", command=["true"])
WARNS = GREEN + table("[[waive]]", rule="tests.failed", reason="none fails")


def forge(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))
    reseal(path.parent)


@pytest.fixture
def older(project):
    """A bundle that says that other judges sealed it."""
    project.run(GREEN)
    forge(project.bundle / "run.json", lambda run: run.update(judges="0" * 64))
    size = (project.bundle / "run.json").stat().st_size
    forge(project.bundle / "manifest.json", lambda manifest: manifest["sizes"].update({"run.json": size}))
    return project


@pytest.mark.parametrize("scope", [{"strict": True}, {"not_shown": []}])
def test_a_scope_that_no_judge_gave_does_not_verify(older, scope):
    assert older.verify().status == 0
    forge(older.bundle / "manifest.json", lambda manifest: manifest["scope"].update(scope))
    assert older.verify().trouble == {"evidence.false-manifest": "fail"}
    assert older.qualify("publish", older.bundle, "public").status == 4


def test_a_summary_is_made_of_what_was_recomputed(older):
    def boast(manifest):
        manifest["scope"]["not_shown"] = ["It ran on an H100."]
        manifest["stages"]["tests"]["entries"]["tests"]["facts"]["toolchain"] = {"H100": "1.0"}

    forge(older.bundle / "manifest.json", boast)
    assert older.qualify("publish", older.bundle, "public").status == 0
    assert "H100" not in (older.root / "public/manifest.json").read_text()
    assert older.qualify("verify", "public", "--private", older.bundle).status == 0
    limits = ({"not_shown": own} for own in ([], ["It ran on an H100."]))
    for lie in ({"strict": True}, *limits, {"versions": {"driver": "580"}}):
        shutil.copytree(older.root / "public", older.root / "forged", dirs_exist_ok=True)
        forge(older.root / "forged/manifest.json", lambda summary, lie=lie: summary.update(lie, judges="0" * 64))
        ran = older.qualify("verify", "forged", "--private", older.bundle, "--json")
        assert ran.trouble == {"evidence.false-summary": "fail"}


def test_reports_that_cannot_be_checked_are_not_called_intact(older):
    (older.bundle / "report.html").write_text("It ran on an H100.")
    reseal(older.bundle)
    assert not older.verify().json["reports_checked"]
    assert "reports were NOT checked" in older.qualify("verify", older.bundle, "--report", "new.html").out
    assert "<h1>Pass" in (older.root / "new.html").read_text()
    assert older.verify("--report", "new.html").status == 2
    older.run(GREEN)
    assert older.verify().json["reports_checked"]


def test_older_judges_may_have_been_harsher(older):
    forge(
        older.bundle / "manifest.json",
        lambda own: (own.update(verdict="fail"), own["stages"]["tests"].update(verdict="fail")),
    )
    ran = older.verify()
    assert ran.status == 0 and "sealed as fail" in ran.json["notes"][0]


@pytest.mark.parametrize(("plan", "status"), [(GREEN, 0), (WARNS, 1)])
def test_an_auditor_can_demand_strictness(project, plan, status):
    assert project.run(plan).status == project.verify().status == 0
    project.qualify("publish", project.bundle, "public")
    for arguments in ([project.bundle], ["public"], ["public", "--private", project.bundle]):
        assert project.qualify("verify", *arguments, "--strict").status == status


def test_a_file_browsers_litter_gets_a_hint(project):
    project.run(GREEN)
    for name in (".DS_Store", "extra"):
        (project.bundle / "stages" / name).touch()
    assert ["file browser" in finding["hint"] for finding in project.verify().findings] == [True, False]


def test_running_out_of_memory_says_nothing_of_the_evidence(project, monkeypatch):
    project.run(GREEN)
    with monkeypatch.context() as patch:
        patch.setitem(vars(STAGES["tests"]), "judge", lambda *_: bytearray(1 << 60))
        with pytest.raises(judge.OutOfMemory):
            verify(project.bundle)
        options = runner.Options(plan=project.root / "qualify.toml", out=project.root / "small")
        assert runner.run(runner.prepare(options), Silent()).manifest.verdict == "incomplete"
    assert project.qualify("verify", "small").status == 3


def test_the_frozen_summary_is_borne_out_by_its_evidence(project):
    frozen = ROOT / "tests/frozen"
    assert project.qualify("verify", frozen / "summary-1", "--private", frozen / "evidence-1", "--json").json[
        "verified"
    ]
