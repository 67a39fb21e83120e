"""Recognises secrets: by the name that holds them, by their place in a URL, or by their shape.

Scanners of source code look at lines of files, and know no argument lists or environments, so the rules are our own.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from qualification.core.redactor import MIN_SECRET_LENGTH, REDACTED, URL_CREDENTIALS, Redactor, is_ordinary

__all__ = ["MIN_SECRET_LENGTH", "REDACTED", "Redactor", "in_command", "in_environment", "is_secret"]

Named = tuple[str, str]
"""A name and the secret that it holds."""

_SECRET_NAME = re.compile(
    r"(?<!eos.)(?<!bos.)(?<!pad.)(?<!per.)(?<!stop.)token(?!s|iz)|secret|passw|passphrase|credential|authorization"
    r"|(?:api|access|account|private|wandb|license).?key|[_-]pwd$",
    re.IGNORECASE,
)
# These words also name ordinary settings (`--label-key answer`), so the value has to look like a secret too.
_DOUBTFUL_NAME = re.compile(r"(?<![a-z])(?:key|pat|pass|pwd|auth|cookie|dsn|webhook|sig|signature)(?![a-z])", re.I)
_SECRET_LOOKING = re.compile(r".{16,}|(?=.*\d).{8,}", re.DOTALL)
_PATH_INTO_DATA = re.compile(r"[a-z]{1,20}\d?(?:[._/][a-z]{1,20}\d?|\.\d{1,3})*")
_POINTER_NAME = re.compile(r"[_-](?:file|path|dir|sock|ids?|type|mode)$|^(?-i:PWD)$", re.IGNORECASE)
_HARMLESS_VALUE = re.compile(r"\d{1,9}|true|false|none|null|enabled|disabled|default", re.IGNORECASE)
_NOT_A_VALUE = ("-", "{", "[", "$", "<", REDACTED)

_VALUE = r"""(?:\\*"(?P<a>[^"\\\n]+)|\\*'(?P<b>[^'\\\n]+)|(?:(?i:bearer|basic|token)(?: |%20))?(?P<c>[^\s"'\\,;&]+))"""
# In a lookahead, because a value may itself hold names, as in `--export=ALL,TOKEN=...`.
_ASSIGNED = re.compile(rf"""(?<![\w.+-])(?=(?P<name>[\w.+-]{{3,80}})\\*["']?[ \t]*[=:][ \t]*{_VALUE})""")
_AFTER_FLAG = re.compile(rf"""(?<![\w-])(?=(?P<name>--?[\w.-]{{3,80}})(?:["'],)?[ \t]+{_VALUE})""")
_SCHEME = re.compile(r"^(?:bearer|basic|token) ", re.IGNORECASE)
_SHAPES = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{34,}|gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{60,}|glpat-[\w-]{20,}|xox[abprs]-[\w-]{20,}"
    r"|sk-(?=[\w-]*\d)[\w-]{32,}|A[KS]IA[A-Z2-7]{16}\b|AIza[\w-]{35}|nvapi-[\w-]{40,}|eyJ[\w-]{10,}\.eyJ[\w-]+\.[\w-]+)"
    r"|(?<=PRIVATE KEY-----)\s+[A-Za-z0-9+/=\s]{60,}"
)
_WORTH_READING = re.compile(r"token|secret|pass|credential|auth|key|pwd|sig|cookie|webhook|dsn")
_AROUND = 600


def is_secret(name: str, value: str) -> bool:
    if _POINTER_NAME.search(name) or _HARMLESS_VALUE.fullmatch(value):
        return False
    if _SECRET_NAME.search(name):
        return True
    return bool(_DOUBTFUL_NAME.search(name) and _SECRET_LOOKING.fullmatch(value)) and not (
        name.lower().endswith("key") and _PATH_INTO_DATA.fullmatch(value)
    )


def _is_secret_option(name: str, value: str) -> bool:
    # Trainers have many options about tokens; only one that ends in the word can be a credential.
    about_tokens = "token" in name.lower() and not name.lower().endswith("token")
    return not about_tokens and not value.startswith(_NOT_A_VALUE) and is_secret(name, value)


def _assigned(text: str) -> Iterator[Named]:
    for match in itertools.chain(_ASSIGNED.finditer(text), _AFTER_FLAG.finditer(text)):
        if _is_secret_option(match["name"], value := _SCHEME.sub("", match["a"] or match["b"] or match["c"])):
            yield match["name"], value


def _unnamed(text: str) -> Iterator[Named]:
    yield from (("", shape) for shape in _SHAPES.findall(text))
    yield from (("", password) for own in re.findall(URL_CREDENTIALS, text) if (password := own.partition(":")[2]))


def named_in_environment(environment: Mapping[str, str]) -> set[Named]:
    found = {(name, value) for name, value in environment.items() if is_secret(name, value)}
    return found.union(*({*_assigned(value), *_unnamed(value)} for value in environment.values()))


def named_in_command(argv: Sequence[str]) -> set[Named]:
    """After `--api-key` or `api_key=`, and inside a word: JSON, a header, a URL's query, a list or a shell's script."""
    pairs = [(flag, value) for flag, value in itertools.pairwise(argv) if re.fullmatch(r"--?[\w.-]+", flag)]
    pairs += [(match[1], match[2]) for word in argv if (match := re.fullmatch(r"([\w.+-]+)=(\S+)", word))]
    found = {pair for pair in pairs if _is_secret_option(*pair)}
    return found.union(*({*_assigned(word), *_unnamed(word)} for word in argv))


def named_in_output(text: str) -> set[Named]:
    """A program prints much that is only about tokens and keys, so here a value must not be ordinary words."""
    found, end = set(_unnamed(text)), 0
    for match in _WORTH_READING.finditer(text.encode("ascii", "replace").decode().lower()):
        if match.end() > end - _AROUND // 2:
            found.update(_assigned(text[max(match.start() - 80, 0) : (end := match.end() + _AROUND)]))
    return {(name, value) for name, value in found if len(value) >= 12 and not is_ordinary(value) and value[0] != "/"}


def in_environment(environment: Mapping[str, str]) -> set[str]:
    return {value for _, value in named_in_environment(environment)}


def in_command(argv: Sequence[str]) -> set[str]:
    return {value for _, value in named_in_command(argv)}
