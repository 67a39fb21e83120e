import subprocess

import pytest

from support.project import table

PLAN = table("[[sources]]", path="src", pin="pins/src.sha256")


@pytest.fixture
def pinned(project):
    for name in ("pkg/__init__.py", "pkg/a.py", "data.txt"):
        project.write(f"src/{name}", f"# {name}")
    project.write("qualify.toml", PLAN)
    assert project.qualify("pin").status == 0
    return project


def test_an_unchanged_tree_passes_and_stock_tools_agree(pinned):
    pinned.write("src/pkg/__pycache__/a.cpython-311.pyc", "generated")
    assert "3 of 3 files as pinned" in pinned.run().only("sources.ok")["message"]
    subprocess.run(
        ["sha256sum", "--strict", "-c", "../pins/src.sha256"], cwd=pinned.root / "src", check=True, timeout=30
    )


def test_changed_missing_and_added_files_fail_until_pinned_again(pinned):
    pinned.write("src/pkg/a.py", "changed")
    (pinned.root / "src/data.txt").unlink()
    pinned.write("src/pkg/.odd\\name.py", "")
    ran = pinned.run()
    assert {f["rule"]: f["where"] for f in ran.findings} == {
        "sources.changed": "pkg/a.py",
        "sources.missing": "data.txt",
        "sources.added": "pkg/.odd%5Cname.py",
    }
    assert "1 changed, 1 missing, 1 added" in pinned.qualify("pin").out and pinned.run().status == 0


def test_a_pin_reads_alike_however_it_was_saved(pinned):
    pin = pinned.root / "pins/src.sha256"
    lines = [line if line[0] == "#" else line[:64].upper() + line[64:] for line in pin.read_text().splitlines()]
    pin.write_bytes(("\r\n\r\n".join(reversed(lines))).encode("utf-8-sig"))
    assert pinned.run().status == 0


def test_a_module_is_pinned_where_it_is_really_imported_from(pinned):
    pinned.write("other/pkg/__init__.py", "")
    plan = table("[[sources]]", module="pkg", pin="pkg.sha256")
    pinned.write("qualify.toml", plan)
    assert pinned.qualify("pin", PYTHONPATH="src").status == 0 and pinned.run(PYTHONPATH="src").status == 0
    assert "other/pkg" in pinned.run(PYTHONPATH="other:src").only("sources.changed")["message"]
    assert pinned.run().trouble == {"sources.not-importable": "fail"}
    assert pinned.qualify("pin").status == 2


def test_the_commit_and_the_patch_are_kept(pinned):
    commit = pinned.commit("src")
    pinned.write("src/pkg/a.py", "patched\n")
    assert pinned.qualify("pin", "--json").json["pins"][0]["commit"] == commit
    pinned.git("checkout", ".", folder="src")
    assert pinned.run().status == 1
    pinned.git("apply", "../pins/src.sha256.patch", folder="src")
    assert pinned.run().status == 0


def test_a_pin_inside_its_own_tree_is_stable(project):
    project.write("qualify.toml", table("[[sources]]", path=".", pin="tree.sha256"))
    assert "qualify pin" in project.run().err
    project.qualify("pin")
    assert [project.qualify("run").status for _ in range(2)] == [0, 0]


def test_pin_overwrites_nothing_but_a_pin(pinned):
    pinned.write("pins/src.sha256", "my notes")
    assert pinned.qualify("pin").status == 2 and (pinned.root / "pins/src.sha256").read_text() == "my notes"
