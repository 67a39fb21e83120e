"""Secrets, public summaries, and what changed between two bundles."""

import getpass
import hashlib
import json
import socket

from support.gcc import library
from support.packages import install
from support.project import reseal, table

LEAKY = """
import os, sys
print(dict(os.environ), sys.argv)
case = f'<testcase name="t[{os.environ["HF_TOKEN"]}]" classname="private.suite"/>'
open(sys.argv[1], "w").write(f'<testsuite hostname="node-17.internal">{case}</testsuite>')
"""
SECRETS = ["hf_outer_value", "plan-inner-value", "p4s5", "in-the-url", "on-the-line", "oddly-named"]


def everything_in(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


def leaky_run(project):
    python, site = project.bare_environment()
    install(site, "stack", "1.0+alice.laptop", direct_url={"url": "https://git.internal/stack"})
    library(project.root / "secret-project/libext.so", runpath="/home/alice/build")
    env = {"WANDB_API_KEY": "plan-inner-value", "DB_PASSWORD": "p4s5", "INDEX": "https://me:in-the-url@host/simple"}
    plan = (
        table("[subject]", python=python, env=env, secrets=["ODD"])
        + "[deps]\n"
        + table("[native]", paths=["secret-project"])
    )
    plan += table("[[sources]]", path="secret-project", pin="pin")
    plan += table(
        "[[tests]]",
        name="alice's",
        command=["{python}", project.write("leaky.py", LEAKY), "{junit}", "--api-key", "on-the-line"],
    )
    project.write("qualify.toml", plan)
    project.qualify("pin")
    ran = project.run(HF_TOKEN="hf_outer_value", ODD="oddly-named")
    assert ran.status == 0, ran
    return ran


def test_no_secret_reaches_the_evidence(project):
    ran = leaky_run(project)
    held = everything_in(project.bundle) + ran.out
    assert [secret for secret in SECRETS if secret in held and secret != "p4s5"] == []
    assert "p4s5" not in (project.bundle / "plan.toml").read_text()
    assert project.verify("--plan", "qualify.toml").status == 0


def test_a_summary_holds_facts_and_nothing_private(project):
    private_id = leaky_run(project).json["id"]
    assert project.qualify("publish", project.bundle, "public").status == 0
    public = everything_in(project.root / "public")
    private = [
        *SECRETS,
        "alice",
        "node-17",
        "internal",
        "private.suite",
        "secret-project",
        "://",
        str(project.root.parent),
    ]
    private += [line.split()[0] for line in (project.bundle / "SHA256SUMS").read_text().splitlines()]
    private += [f'"{name}"' for name in (getpass.getuser(), socket.gethostname())]
    assert [text for text in private if text in public] == []
    summary = json.loads((project.root / "public/manifest.json").read_text())
    digest = hashlib.sha256((project.root / "secret-project/libext.so").read_bytes()).hexdigest()
    assert (summary["private_id"], summary["packages"], summary["libraries"]) == (
        private_id,
        {"stack": "1.0"},
        [["libext.so", digest]],
    )
    assert summary["pins"][0]["files"] == 1 and "GPU" in summary["not_shown"][0]


def test_a_summary_is_tied_to_its_evidence(project):
    project.run(table("[[tests]]", command=["false"]))
    first = project.bundle
    assert project.qualify("publish", first, "public").status == 0
    assert [project.qualify("publish", first, target).status for target in ("public", first / "inside")] == [2, 2]
    alone = project.qualify("verify", "public", "--json")
    assert alone.status == 1 and not alone.json["recomputed"] and "not recomputed" in alone.json["notes"][0]
    assert project.qualify("verify", "public", "--private", first, "--json").json["recomputed"]
    project.run()
    assert project.qualify("verify", "public", "--private", project.bundle, "--json").trouble == {
        "evidence.other-bundle": "fail"
    }

    manifest = project.root / "public/manifest.json"
    manifest.write_text(manifest.read_text().replace('"fail"', '"pass"', 1))
    reseal(manifest.parent)
    assert project.qualify("verify", "public", "--json").trouble == {"evidence.false-verdict": "fail"}
    manifest.write_text(manifest.read_text().replace('"fail"', '"pass"').replace('"judges": "', '"judges": "0'))
    reseal(manifest.parent)
    assert project.qualify("verify", "public", "--private", first, "--json").trouble == {
        "evidence.false-summary": "fail"
    }

    (first / "plan.toml").write_text("")
    assert project.qualify("publish", first, "other").status == 4 and not (project.root / "other").exists()


def test_compare_says_what_changed_since_it_passed(project):
    leaky_run(project)
    before = project.bundle
    site = next(project.root.parent.glob("env/lib/*/site-packages"))
    install(site, "newcomer", "2.0")
    library(project.root / "secret-project/libext.so", "int other;")
    project.run(HF_TOKEN="hf_outer_value")
    ran = project.qualify("compare", before, project.bundle, "--json")
    changed = {
        topic: [change["name"] for change in changes] for topic, changes in ran.json["changes"].items() if changes
    }
    assert changed == {
        "verdicts": ["run", "sources", "sources secret-project"],
        "findings": ["sources.changed secret-project libext.so"],
        "packages": ["newcomer"],
        "libraries": ["secret-project/libext.so"],
        "pins": ["secret-project"],
    }
    assert ran.status == 0 and ran.json["speed"].startswith("not measured")
    assert "newcomer  absent  2.0" in project.qualify("compare", before, project.bundle).out
    (before / "added").touch()
    assert project.qualify("compare", before, project.bundle).status == 4
