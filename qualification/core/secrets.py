"""Recognises secrets: by the name that holds them, by their place in a URL, or by their shape.

Scanners of source code look at lines of files, and know no argument lists or environments, so the rules are our own.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from qualification.core import secret_urls
from qualification.core.redactor import REDACTED, URL_CREDENTIALS, is_ordinary
from qualification.io import placeholders

Named = tuple[str, str]
"""A name and the secret that it holds."""

_SECRET_NAME = re.compile(
    r"(?<!eos.)(?<!bos.)(?<!pad.)(?<!per.)(?<!stop.)token(?!s|iz)|secret|passw|passphrase|credential|authorization"
    r"|(?:api|access|account|private|wandb|license).?key|[_-]pwd$|^sshpass$",
    re.IGNORECASE,
)
# These names hold nothing but credentials, so even a short value or a plain word is one.
_CERTAIN_NAME = re.compile(
    r"(?:passw(?:or)?d|passphrase|[_-]pwd|sshpass|secret|(?:api|access|account|private|secret|wandb|license).?key"
    r"|(?:hf|hub|auth|access|api|bearer|session|refresh|bot|github|slack).?token)$",
    re.IGNORECASE,
)
# These words also name ordinary settings (`--label-key answer`), so the value has to look like a secret too.
_DOUBTFUL_NAME = re.compile(r"(?<![a-z])(?:key|pat|pass|pwd|auth|cookie|dsn|webhook|sig|signature)(?![a-z])", re.I)
_SECRET_LOOKING = re.compile(r".{16,}|(?=.*\d).{8,}", re.DOTALL)
_PATH_INTO_DATA = re.compile(r"[a-z]{1,20}\d?(?:[._/][a-z]{1,20}\d?|\.\d{1,3})*")
_POINTER_NAME = re.compile(r"[_-](?:file|path|dir|sock|ids?|type|mode)$|^(?-i:PWD)$", re.IGNORECASE)
_HARMLESS_VALUE = re.compile(r"\d{1,3}|true|false|none|null|enabled|disabled|default", re.IGNORECASE)
_COUNT = re.compile(r"\d{1,9}")
_NOT_A_VALUE = ("-", "{", "[", "$", "<", REDACTED)
# What a traceback's source line, a signature or a log that masks it has in a secret's place.
_CODE_OR_MASK = re.compile(
    r"[A-Za-z_][\w.]*[(\[].*|(?:self|args|cfg|config|os)\..*|(?:str|bytes)\W*|\W+|\$[A-Z_{(].*|[<{\[].*"
)

_VALUE = r"""(?:\\*"(?P<a>[^"\\\n]+)|\\*'(?P<b>[^'\\\n]+)|(?:(?i:bearer|basic|token)(?: |%20))?(?P<c>[^\s"'\\,;&]+))"""
# In a lookahead, because a value may itself hold names, as in `--export=ALL,TOKEN=...`.
_ASSIGNED = re.compile(rf"""(?<![\w.+-])(?=(?P<name>[\w.+-]{{3,80}})\\*["']?[ \t]*[=:][ \t]*{_VALUE})""")
_AFTER_FLAG = re.compile(rf"""(?<![\w-])(?=(?P<name>--?[\w.-]{{3,80}})(?:["'],)?[ \t]+{_VALUE})""")
# As `env` and `set -x` print it. The value may hold any punctuation.
_VARIABLE = re.compile(r"""(?<!\S)(?P<name>[A-Z][A-Z0-9_]{2,80})=(?P<value>[^\s"']\S*)""")
_SCHEME = re.compile(r"^(?:bearer|basic|token) ", re.IGNORECASE)
_SHAPES = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{34,}|gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{60,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{20,}"
    r"|sk-(?=[\w-]*\d)[\w-]{32,}|A[KS]IA[A-Z2-7]{16}\b|AIza[\w-]{35}|nvapi-[\w-]{40,}|eyJ[\w-]{10,}\.eyJ[\w-]+\.[\w-]+)"
    r"|(?<=PRIVATE KEY-----)\s+[A-Za-z0-9+/=\s]{60,}"
)
# Programs that take a credential without naming it.
_LOGIN = re.compile(
    r"""(?:\bwandb login (?:--\w+ )*|\bcurl [^\n]{0,200}?(?:-u|--user) ["']?[\w.@-]+:"""
    r"""|\b(?:sshpass|docker login|mysql) (?:[^\n;&|]{0,200}? )?-p ?["']?)(?![-$<{])([^\s"';&|]{6,})"""
)
_WORTH_READING = re.compile(r"token|secret|pass|credential|auth|key|pwd|sig|cookie|webhook|dsn")
_AROUND = 600


def is_secret(name: str, value: str) -> bool:
    if _POINTER_NAME.search(name) or _HARMLESS_VALUE.fullmatch(value):
        return False
    if _COUNT.fullmatch(value):
        return bool(_CERTAIN_NAME.search(name))
    if _SECRET_NAME.search(name):
        return True
    if name.lower().endswith("key") and _PATH_INTO_DATA.fullmatch(value):
        return False
    return bool(_DOUBTFUL_NAME.search(name) and _SECRET_LOOKING.fullmatch(value))


def _is_secret_option(name: str, value: str) -> bool:
    # Trainers have many options about tokens; only one that ends in the word can be a credential.
    about_tokens = "token" in name.lower() and not name.lower().endswith("token")
    return not about_tokens and not value.startswith(_NOT_A_VALUE) and is_secret(name, value)


def _assigned(text: str) -> Iterator[Named]:
    text = placeholders.SECRET.sub("{}", text)
    for match in itertools.chain(_ASSIGNED.finditer(text), _AFTER_FLAG.finditer(text)):
        value = _SCHEME.sub("", match["a"] or match["b"] or match["c"])
        if _is_secret_option(match["name"], value):
            yield match["name"], value


def _unnamed(text: str) -> Iterator[Named]:
    passwords = [credentials.partition(":")[2] for credentials in re.findall(URL_CREDENTIALS, text)]
    for value in (*_SHAPES.findall(text), *passwords, *_LOGIN.findall(text), *secret_urls.in_text(text)):
        if value:
            yield "", value


def in_environment(environment: Mapping[str, str]) -> set[Named]:
    found = {(name, value) for name, value in environment.items() if is_secret(name, value)}
    for name, value in environment.items():
        found.update(_assigned(value), _unnamed(f"{name}={value}"))
    return found


def in_command(argv: Sequence[str]) -> set[Named]:
    """After `--api-key` or `api_key=`, and inside a word: JSON, a header, a URL's query, a list or a shell's script."""
    pairs = [(flag, value) for flag, value in itertools.pairwise(argv) if re.fullmatch(r"--?[\w.-]+", flag)]
    pairs += [(match[1], match[2]) for word in argv if (match := re.fullmatch(r"([\w.+-]+)=(\S+)", word))]
    found = {pair for pair in pairs if _is_secret_option(*pair)}
    found.update(_unnamed(" ".join(argv)), *map(_assigned, argv))
    return {(name, value) for name, value in found if not placeholders.SECRET.search(value)}


def _passages(text: str) -> Iterator[str]:
    """The parts of a long log that could name a secret."""
    end = 0
    for match in _WORTH_READING.finditer(text.encode("ascii", "replace").decode().lower()):
        if match.end() > end - _AROUND // 2:
            end = match.end() + _AROUND
            line_end = text.find("\n", end, end + _AROUND)  # A value that was cut short would be replaced in part.
            yield text[max(match.start() - 80, 0) : max(line_end, end)]


def _is_printed_credential(name: str, value: str, passage: str) -> bool:
    if _CODE_OR_MASK.fullmatch(value) or _CERTAIN_NAME.fullmatch(value.rstrip(")]")):
        return False
    if not _CERTAIN_NAME.search(name):
        return name.isupper() and len(value) >= 8 and not is_ordinary(value) and value[0] != "/"
    starts_sentence = re.search(rf"{re.escape(name)}:? {re.escape(value)} [a-z]+\b(?![=:])", passage)
    is_variable = name.strip("-").replace("-", "_").lower() == value.rstrip(")]").lower()  # As in `key=key`.
    return not is_variable and not (is_ordinary(value) and starts_sentence)


def in_output(text: str) -> tuple[set[Named], set[Named]]:
    """The secrets that a program printed, and apart from them those that are to be replaced only after their names.

    A program prints much that is only about tokens and keys. So a value must be long and not ordinary words, unless
    its name leaves no doubt.
    """
    found = {(name, value) for name, value in _unnamed(text) if not is_ordinary(value)}
    words: set[Named] = set()
    for passage in _passages(text):
        named = set(_assigned(passage))
        for name, value in _VARIABLE.findall(passage):
            if _CERTAIN_NAME.search(name) and is_secret(name, value):
                named.add((name, value))
        for name, value in named:
            if len(value) >= 12 and not is_ordinary(value) and value[0] != "/":
                found.add((name, value))
            elif _is_printed_credential(name, value, passage):
                if is_ordinary(value) and not name.isupper():
                    words.add((name, value))
                else:
                    found.add((name, value))
    return found, words
