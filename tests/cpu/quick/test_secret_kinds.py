"""Each kind of secret is recognised, and what only resembles one is left alone."""

import pytest

from qualification.core import secrets
from qualification.core.redactor import Redactor
from qualification.scaffold.secrets import hidden_in

RANDOM, HEX, UUID = "q7Lk2ZpX9vB4mT1cR8yWn3Hd", "0a1b2c3d" * 5, "3f2a9c1e-55d0-4b7a-9c1e-7f3a9c1e55d0"


def printed(text):
    found, words = secrets.in_output(text)
    redactor = Redactor(named=found)
    redactor.add_after_name(words)
    return redactor.text(text)


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("https://hooks.slack.com/services/T01/B02/{}", "X" * 24),
        ("http://127.0.0.1:8000/services/T01/B02/{}", "abcdefgh"),
        ("https://discord.com/api/webhooks/123456789012345678/{}", "a-b_" + RANDOM),
        ("https://firm.webhook.office.com/webhookb2/a@b/IncomingWebhook/{}/c", HEX),
        ("https://api.telegram.org/bot1234567:{}/sendMessage", "AAbbCCddEEffGGhhIIjj"),
        ("https://chat.example.invalid/hooks/{}", "wq4xk9zj3tbn8fyrcd1m5hgo7e"),
        ("https://open.feishu.cn/open-apis/bot/v2/hook/{}", UUID),
        ("https://hc-ping.com/{}", UUID),
        ("https://ntfy.sh/{}", "my-runs"),
        ("https://functions.example.invalid/api/tell?code={}", HEX),
        ("https://files.example.invalid/s/{}/data.zip", RANDOM),
        ("https://example.invalid/a?unheard={}", RANDOM),
        ("slack://{}/B02/C03", "T0AAAA1"),
    ],
)
def test_a_url_that_is_a_credential_is_hidden_in_commands_variables_and_logs(url, token):
    url = url.format(token)
    assert token not in printed(f"posting to {url}.")
    for found in (secrets.in_command(["train", "--to", url]), secrets.in_environment({"TO": url})):
        assert token not in Redactor(named=found).text(url)


def test_a_webhook_is_hidden_where_its_path_is_printed_alone():
    found = secrets.in_command(["train", "--notify", f"https://example.invalid/in/{HEX}"])
    assert HEX not in Redactor(named=found).text(f"Max retries exceeded with url: /in/{HEX} ({HEX})")


@pytest.mark.parametrize(
    "url",
    [
        f"https://huggingface.co/Qwen/Qwen2.5-VL-7B-Instruct-GPTQ-Int4/resolve/{HEX}/config.json",
        f"https://github.com/pre-commit/pre-commit-hooks/archive/{HEX}.zip",
        "https://docs.example.invalid/en/webhooks/about-webhooks",
        "https://docs.example.invalid/api/Qwen2ForSequenceClassification.html",
        f"https://example.invalid/a/{HEX}/torch-2.13.0-cp311-cp311-manylinux2014_x86_64.whl",
        f"http://localhost:5000/experiments/1/runs/{UUID}",
        "http://judge:8000/v1/chat/completions?api-version=2024-02-01",
        f"s3://bucket/runs/{RANDOM}",
    ],
)
def test_an_ordinary_url_stays(url):
    assert not secrets.in_command(["train", "--from", url]) and printed(url) == url


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        *(
            ("PGPASSWORD={}", value)
            for value in ("s3cr3tpw9", "swordfish", "123456789", "p&s;w,rd!", "$ecret123", "ab1c")
        ),
        ("+ export MYSQL_PWD={} && mysql", "hunter2"),
        ("environ({{'DB_PASSWORD': '{}', 'A': 'b'}})", "two words"),
        ("db:\n  password: {}\n  port: 1", "swordfish"),
        ("Namespace(api_key='{}', lr=1)", "k7f3a9"),
        ("host=db password={} user=me", "opensesame"),
        ("DB_PASS={}", "x7f3a9c1e"),
        ("postgresql://me:{}@db/runs", "x7f3a9"),
        ("+ wandb login --relogin {}", HEX),
        ("+ curl -s -u me:{} example.invalid", "x7f3a9c1"),
    ],
)
def test_a_printed_password_is_hidden_however_short(line, secret):
    assert printed(line.format(secret)).count("REDACTED") == 1
    assert secret[-3:] not in printed(line.format(secret))


@pytest.mark.parametrize(
    "text",
    [
        "Invalid password: please try again",
        "connect(password=password, api_key=args.key)",
        "password = getpass()\ndef login(password: str)",
        "usage: train [--password PASSWORD] [--hf-token HF_TOKEN]",
        "PGPASSWORD=$DB_SECRET PGPASSWORD=*** PGPASSWORD=None",
        "next_token=Hello token: 50256 secret_word: apple MAX_TOKEN=100000",
        "PASSWORD_FILE=/run/db1 PWD=/home/me1 pass@1=0.53125",
    ],
)
def test_what_is_only_about_passwords_stays(text):
    assert printed(text) == text


def test_a_printed_word_is_hidden_only_after_its_name():
    assert printed("password: training\ntraining starts") == "password: REDACTED\ntraining starts"


@pytest.mark.parametrize(
    ("command", "environment", "expected"),
    [
        (["t", "--hf_token", "a7f3a9"], {}, ["t", "--hf_token", "{secret:HF_TOKEN}"]),
        (["t", "--hf_token=a7f3a9"], {"HF_TOKEN": "other1x"}, ["t", "--hf_token={secret:HF_TOKEN_2}"]),
        (["t", "--login", "a7f3a9"], {"MY_TOKEN": "a7f3a9"}, ["t", "--login", "{secret:MY_TOKEN}"]),
        (["python", "--password", "python"], {}, ["python", "--password", "{secret:PASSWORD}"]),
        (["sh", "-c", "API_KEY=abc t"], {}, ["sh", "-c", "API_KEY={secret:API_KEY} t"]),
        (["t", "--to", f"https://a.invalid/hooks/{HEX}"], {}, ["t", "--to", "{secret:TO}"]),
        (["t", "redis://me:a7f3a9@db"], {}, ["t", "redis://{secret:URL_CREDENTIALS}@db"]),
        (
            ["t", "--eos_token", "</s>", "--label-key", "answer"],
            {},
            ["t", "--eos_token", "</s>", "--label-key", "answer"],
        ),
    ],
)
def test_a_command_for_a_plan_names_variables_in_place_of_its_secrets(command, environment, expected):
    assert hidden_in([command], environment) == [expected] == hidden_in([expected], environment)
