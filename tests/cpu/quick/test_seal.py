import hashlib
import subprocess

import pytest

from qualification.core import secrets
from qualification.core.findings import Verdict, overall
from qualification.core.redactor import Redactor
from qualification.evidence import seal
from qualification.io.messages import InputError


@pytest.fixture
def sealed(tmp_path):
    for name in ("a", "B", "a-b/é x", "a.b/c"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name * 50_000)
    seal.seal(tmp_path)
    return tmp_path


def broken_rules(folder):
    return [problem.rule for problem in seal.check(folder, seal.contents(folder))[1]]


def test_the_seal_is_what_sha256sum_writes(sealed):
    listing = subprocess.run(
        ["sha256sum", "B", "a", "a-b/é x", "a.b/c"], cwd=sealed, capture_output=True, timeout=30
    ).stdout
    assert (sealed / "SHA256SUMS").read_bytes() == listing
    assert seal.check(sealed, seal.contents(sealed)) == (hashlib.sha256(listing).hexdigest(), [])


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda folder: (folder / "a").write_text("b"), "evidence.changed"),
        (lambda folder: (folder / "a").unlink(), "evidence.missing"),
        (lambda folder: (folder / "a.b/.hidden").touch(), "evidence.added"),
        (lambda folder: (folder / "a.b/SHA256SUMS").touch(), "evidence.added"),
        (lambda folder: (folder / "link").symlink_to("a.b"), "evidence.irregular"),
        (lambda folder: (folder / "SHA256SUMS").unlink(), "evidence.unsealed"),
    ],
)
def test_every_change_breaks_it(sealed, change, rule):
    change(sealed)
    assert broken_rules(sealed) == [rule]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "",
        lambda text: "# comment\n" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text + text.splitlines(True)[-1],
        lambda text: "".join(reversed(text.splitlines(True))),
        lambda text: text.replace("  B", "  ../B"),
        lambda text: text.replace("  B", " *B"),
    ],
)
def test_only_the_canonical_listing_is_accepted(sealed, edit):
    (sealed / "SHA256SUMS").write_bytes(edit((sealed / "SHA256SUMS").read_text()).encode())
    assert broken_rules(sealed) == ["evidence.malformed"]


@pytest.mark.parametrize("name", ["-", "a\\b", "a\nb"])
def test_a_name_that_needs_escaping_is_not_sealed(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(InputError):
        seal.seal(tmp_path)
    assert not (tmp_path / "SHA256SUMS").exists()


def test_fail_outranks_incomplete_and_nothing_is_no_pass():
    assert overall([Verdict.INCOMPLETE, Verdict.FAIL, Verdict.PASS]) is Verdict.FAIL
    assert overall([Verdict.PASS, Verdict.INCOMPLETE]) is overall([]) is Verdict.INCOMPLETE
    assert (overall([Verdict.WARN]), overall([Verdict.WARN], strict=True)) == (Verdict.PASS, Verdict.FAIL)


def test_secrets_are_told_from_settings():
    hidden = {"HF_TOKEN": "hf_abcdef", "WANDB_API_KEY": "abcdefg", "DB_PASSWORD": "hunter2", "MY_KEY": "a1b2c3d4e5"}
    plain = {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "1000000",
        "LABEL_KEY": "answer",
        "HF_TOKEN_PATH": "/token",
    }
    assert {
        value for _, value in secrets.in_environment(hidden | plain | {"INDEX": "https://me:opensesame@host/"})
    } == {
        *hidden.values(),
        "opensesame",
    }
    command = [
        "--api-key",
        "first1",
        "--hub_token=second",
        "--eos-token",
        "<|end|>",
        "--input-key",
        "prompt",
        "--token-level",
        "rewards",
    ]
    assert {value for _, value in secrets.in_command(command)} == {"first1", "second"}


def test_a_secret_is_hidden_in_every_spelling():
    text = 'a"b<c&d | "a\\"b<c&d" | a&quot;b&lt;c&amp;d | a%22b%3Cc%26d | https://user:x@host | git@host'
    assert (
        Redactor(['a"b<c&d']).text(text)
        == 'REDACTED | "REDACTED" | REDACTED | REDACTED | https://REDACTED-2@host | git@host'
    )
