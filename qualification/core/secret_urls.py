"""Recognises a URL that is itself a credential, such as a chat room's webhook or a shared link."""

import re
from collections.abc import Iterator

from qualification.core.redactor import is_ordinary

_URL = re.compile(r"""\b(?P<scheme>[a-z][a-z0-9+]{1,15})://(?P<host>[^\s/?#"'\\<>]*)(?P<rest>[^\s"'\\<>`|,;)\]]*)""")
_WEB = ("http", "https", "ws", "wss")
# Apprise's schemes for chat services, in which the token may stand where a host would.
_CHAT_SCHEMES = ("slack", "discord", "msteams", "tgram", "gchat", "mmost", "mmosts", "pover", "pbul", "ntfy", "ntfys")
# Anyone who knows a path on these can post to it, even if the user chose a plain word.
_CHAT_HOST = re.compile(r"(?:.*\.)?(?:hooks\.slack\.com|webhook\.office\.com|hc-ping\.com|ntfy\.sh|api\.day\.app)")
_CHAT_PATH = re.compile(r"/services/T[A-Z0-9]+/B[A-Z0-9]+/\w|/api/(?:v\d+/)?webhooks/\d+/\w|/bot\d+:[\w-]")
_HOOK = re.compile(r"(?<![a-z])(?:(?:web)?hook(?:s|b2)?|triggers?|notify|ping|integration)(?![a-z])", re.IGNORECASE)
_HOOK_NAME = re.compile(r"(?:hook|slack|discord|teams|notif|alert|ping_?url)[\w.-]*[\"']?[ =:]*[\"']?$", re.IGNORECASE)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_DIGEST = re.compile(rf"[0-9a-f]{{16,}}|{_UUID}", re.IGNORECASE)
_WORD_OR_NUMBER = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_QUERY_CREDENTIAL = re.compile(r"[?&](?:code|k|t|jwt|ticket|sendkey|rlkey)=[\w%-]{20,}")


def _looks_random(part: str) -> bool:
    """Random text keeps changing between letters, capitals and digits. A digest does too, but names public things."""
    for run in re.findall(r"[A-Za-z0-9]{16,}", part):
        if not _DIGEST.fullmatch(run) and 5 * len(_WORD_OR_NUMBER.findall(run)) >= 2 * len(run):
            return True
    return False


def _could_be_token(part: str) -> bool:
    if _DIGEST.fullmatch(part) or re.search(r"[A-Za-z0-9]{16}", part):
        return True
    return len(part) >= 6 and not is_ordinary(part) and bool(re.search(r"[\dA-Z]", part))


def _is_credential(url: re.Match[str], parts: list[str], before: str) -> bool:
    if url["scheme"] in _CHAT_SCHEMES:
        return True
    if url["scheme"] not in _WEB or not parts:
        return False
    if _CHAT_HOST.fullmatch(url["host"]) or _CHAT_PATH.search(url["rest"]) or _QUERY_CREDENTIAL.search(url["rest"]):
        return True
    # Projects have hooks in their names too, so in a path the word must be a whole part.
    is_hook = _HOOK.search(url["host"]) or any(map(_HOOK.fullmatch, parts)) or _HOOK_NAME.search(before)
    return any(map(_could_be_token if is_hook else _looks_random, parts))


def in_text(text: str) -> Iterator[str]:
    """Each such URL, and also its path and its tokens, since HTTP libraries print those apart from the host."""
    for url in _URL.finditer(text):
        parts = re.findall(r"[\w-]+", url["rest"])
        if _is_credential(url, parts, text[max(url.start() - 60, 0) : url.start()]):
            yield url[0].rstrip(".:")
            pieces = [url["rest"].strip("/.:"), *(part for part in parts if len(part) >= 16)]
            yield from (piece for piece in pieces if len(piece) >= 8 and not is_ordinary(piece))
