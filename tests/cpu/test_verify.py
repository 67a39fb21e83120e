"""What an auditor can rely on."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from support.project import ROOT, Project, reseal, table
from support.toy import toy

GREEN = table("[[tests]]", name="unit", command=["cp", "green.xml", "{junit}"])
RED = table("[[tests]]", name="lint", command=["false"])


def new_project(folder):
    project = Project(folder)
    project.write("green.xml", '<testsuite><testcase name="a"/></testsuite>')
    return project


@pytest.fixture
def project(tmp_path):
    return new_project(tmp_path)


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    project = new_project(tmp_path_factory.mktemp("failed"))
    assert project.run(GREEN + toy("unloaded-rng")).status == 1
    return project.bundle


@pytest.fixture
def failed(project, failed_run):
    project.bundle = shutil.copytree(failed_run, project.root / "copy")
    return project


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def edit_json(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


@pytest.mark.parametrize(
    ("plan", "status"), [(GREEN, 0), (GREEN + RED, 1), (toy("frozen"), 3)], ids=["pass", "fail", "incomplete"]
)
def test_an_intact_bundle_verifies_with_its_own_verdict_wherever_it_lies(project, plan, status):
    ran = project.run(plan)
    subprocess.run(["sha256sum", "--strict", "--quiet", "-c", "SHA256SUMS"], cwd=project.bundle, check=True, timeout=60)
    project.bundle = project.bundle.rename(project.root / "moved")
    verified = project.verify()
    assert ran.status == verified.status == status and verified.json["verified"]
    assert [verified.json[key] for key in ("verdict", "id", "stages")] == [
        ran.json[key] for key in ("verdict", "id", "stages")
    ]


def test_judging_needs_no_torch_and_starts_no_process(failed):
    program = "import sys; sys.modules['torch'] = None; from qualification.cli import main\n"
    program += "import os; sys.addaudithook(lambda e, _: e.startswith(('subprocess', 'socket.', 'os.fork')) and os._exit(9)); main()"
    assert (
        subprocess.run(
            [sys.executable, "-c", program, "verify", failed.bundle], capture_output=True, timeout=60
        ).returncode
        == 1
    )


def drop_resume(bundle, from_run=False):
    shutil.rmtree(bundle / "stages/resume")
    edit_json(
        bundle / "manifest.json", lambda manifest: (manifest.update(verdict="pass"), manifest["stages"].pop("resume"))
    )
    if from_run:
        edit_json(bundle / "run.json", lambda run: run["stages"].remove("resume"))


def claim_other_judges(bundle):
    edit(bundle / "manifest.json", '"fail"', '"pass"')
    edit_json(bundle / "run.json", lambda run: run.update(judges="0" * 64))


@pytest.mark.parametrize(
    ("forge", "rule"),
    [
        (lambda bundle: edit(bundle / "manifest.json", '"fail"', '"pass"'), "false-verdict"),
        (lambda bundle: edit(bundle / "manifest.json", "is saved but not restored", "all is well"), "false-manifest"),
        (
            lambda bundle: edit(bundle / "stages/tests/unit/junit.xml", '"a"/>', '"a"><failure/></testcase>'),
            "false-verdict",
        ),
        (lambda bundle: edit(bundle / "report.html", "<h1>Fail", "<h1>Pass"), "false-report"),
        (lambda bundle: (bundle / "stages/tests/unit/extra").touch(), "false-manifest"),
        (
            lambda bundle: (bundle / "stages/resume/resume/continuous/0-3/snapshot-3.json").write_text("[]"),
            "false-verdict",
        ),
        (lambda bundle: (bundle / "plan.toml").write_text(GREEN), "unreadable"),
        (lambda bundle: (bundle / "manifest.json").write_text("[" * 100_000), "unreadable"),
        (lambda bundle: edit(bundle / "manifest.json", '"format": 1', '"format": 2'), "unreadable"),
        (drop_resume, "false-verdict"),
        (lambda bundle: drop_resume(bundle, from_run=True), "unreadable"),
        (claim_other_judges, "judges-differ"),
    ],
)
def test_a_forgery_does_not_verify_even_when_resealed(failed, forge, rule):
    forge(failed.bundle)
    assert failed.verify().status == 4
    reseal(failed.bundle)
    ran = failed.verify()
    assert (ran.status, ran.json["verdict"], list(ran.trouble)) == (4, "fail", [f"evidence.{rule}"]), ran


def test_the_default_folder_is_new_each_time_and_a_full_one_is_refused(project):
    project.write("qualify.toml", GREEN)
    folders = {project.qualify("run", "--json").json["evidence"] for _ in range(2)}
    assert len(folders) == 2 and all(re.fullmatch(r"evidence/\d{8}T\d{6}Z-cpu(-2)?", folder) for folder in folders)
    refused = project.qualify("run", "--out", (folder := folders.pop()))
    assert refused.status == 2 and "never overwritten" in refused.err and project.qualify("verify", folder).status == 0


def test_a_dry_run_runs_and_writes_nothing(project):
    project.write("qualify.toml", table("[[tests]]", command=["touch", "ran away"]) + toy())
    ran = project.qualify("run", "--dry-run")
    assert ran.status == 0 and "touch 'ran away'" in ran.out and "split-2, dyed" in ran.out
    assert sorted(path.name for path in project.root.iterdir()) == ["green.xml", "qualify.toml"]


@pytest.mark.parametrize(
    "arguments",
    [["--python", "nowhere"], ["--python", "true"], ["--plan", "no.toml"], ["--jobs", "0"], ["--sign", "green.xml"]],
)
def test_bad_usage_is_exit_2_with_one_json_object_and_no_bundle(project, arguments):
    ran = project.run(GREEN, *arguments)
    assert ran.status == 2 and ran.json["error"] and not project.bundle.exists()


def test_a_harness_that_breaks_is_incomplete(project):
    ran = project.run(table("[[tests]]", command=["mkdir", "{junit}"]))
    assert (ran.status, ran.trouble) == (3, {"harness.error": "incomplete"}) and project.verify().status == 3


class TestAuditorsPlan:
    WAIVER = table("[[waive]]", rule="tests.exit-status", reason="we say so")

    @pytest.mark.parametrize(
        ("sealed", "own", "status"),
        [
            (GREEN, "# mine\n" + GREEN + "timeout = 5", 0),
            (GREEN + toy(), GREEN, 0),
            (GREEN, GREEN + RED, 4),
            (GREEN, GREEN + "min_tests = 2", 4),
            (GREEN + RED + WAIVER, GREEN + RED, 4),
            ('[subject]\nenv = { SKIP = "1" }\n' + GREEN, GREEN, 4),
        ],
        ids=["same", "stronger", "lacks an entry", "looser", "waives", "other env"],
    )
    def test_the_sealed_plan_may_not_be_weaker(self, project, sealed, own, status):
        assert project.run(sealed).status == 0
        assert project.verify("--plan", project.write("own.toml", own)).status == status

    def test_a_stage_that_was_left_out_is_incomplete(self, project):
        assert project.run(GREEN + toy(), "--stage", "tests").json["scope"]["not_run"] == ["resume"]
        assert project.verify().status == 0 and project.verify("--plan", "qualify.toml").trouble == {
            "resume.not-run": "incomplete"
        }


def test_the_commit_is_named_and_can_be_required(project):
    project.write("qualify.toml", GREEN)
    commit = project.commit()
    project.qualify("run")  # Its evidence lies in the tree, and does not make the tree dirty.
    assert project.run().json["subject"]["commit"] == commit and project.verify("--commit", commit[:7]).status == 0
    assert project.verify("--commit", "f" * 40).trouble == {"evidence.other-commit": "fail"}
    assert project.verify("--commit", "").status == 2
    statement = project.qualify("attest", project.bundle).json
    assert [s["digest"] for s in statement["subject"]] == [
        {"sha256": project.verify().json["id"]},
        {"gitCommit": commit},
    ]
    assert statement["predicate"]["result"] == "PASSED" and statement["predicate"]["passedTests"] == ["tests/unit"]
    project.write("new.py", "")
    project.run()
    assert project.verify("--commit", commit).trouble == {"evidence.dirty": "fail"}


def test_incomplete_is_attested_as_failed(project):
    project.run(toy("frozen"))
    assert project.qualify("attest", project.bundle).json["predicate"]["result"] == "FAILED"


class TestSignatures:
    @pytest.fixture
    def signed(self, project):
        for name in ("ours", "theirs"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", project.root / name], check=True, timeout=60
            )
        project.write("signers", "ci@example.invalid " + (project.root / "ours.pub").read_text())
        assert project.run(GREEN, "--sign", "ours").status == 0
        return project

    def test_only_an_allowed_signer_of_this_seal_will_do(self, signed):
        signed.write(
            "signers", ("\n" + (signed.root / "signers").read_text()).replace("\n", "\r\n").encode("utf-8-sig")
        )
        assert signed.verify("--signers", "signers").json["signer"] == "ci@example.invalid"
        assert "not checked" in signed.verify().json["notes"][0]
        signature = (signed.bundle / "SHA256SUMS.sig").read_bytes()
        signed.run(GREEN, "--sign", "theirs")
        assert signed.verify("--signers", "signers").trouble == {"evidence.foreign-signature": "fail"}
        (signed.bundle / "SHA256SUMS.sig").write_bytes(signature)
        assert signed.verify("--signers", "signers").trouble == {"evidence.bad-signature": "fail"}
        (signed.bundle / "SHA256SUMS.sig").unlink()
        assert (signed.verify("--signers", "signers").status, signed.verify().status) == (4, 0)

    def test_the_documented_recipe_with_stock_tools(self, signed):
        recipe = re.search(r"```bash\n(set -euo pipefail.*?)```", (ROOT / "docs/evidence.md").read_text(), re.DOTALL)[1]

        def audit(bundle, **env):
            return subprocess.run(
                ["bash", "-c", recipe], cwd=bundle, env=signed.env | env, capture_output=True, timeout=60
            ).returncode

        trusted = {"SIGNERS": str(signed.root / "signers"), "IDENTITY": "ci@example.invalid"}
        published = sorted(path.parent for path in ROOT.glob("benchmarks/results/*/SHA256SUMS"))
        assert published and all(audit(folder) == signed.qualify("verify", folder).status == 0 for folder in published)
        assert audit(signed.bundle, **trusted) == 0
        (signed.bundle / "added").touch()
        assert audit(signed.bundle) != 0
        reseal(signed.bundle)
        assert audit(signed.bundle, **trusted) != 0
