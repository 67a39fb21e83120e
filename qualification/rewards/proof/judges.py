"""OpenAI-compatible servers, taken in turn. By hand, since this also runs where there is only the standard library."""

import http.client
import itertools
import json
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_REPLY_BYTES = 16 << 20
HEALTH_REQUEST_SECONDS, MAX_PAUSE_SECONDS = 5.0, 30.0
_PASSING = (408, 409, 425, 429)


class Outage(ConnectionError):
    """No judge gave a verdict. It must never become a reward."""


class _Refusal(Exception):
    """The server understood, and would say the same again."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The key would follow one."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    cut_off: bool

    @property
    def verdict(self) -> str:
        """A box in a judge's reasoning is often the author's own score, quoted."""
        return "" if self.cut_off else self.text.rpartition("</think>")[2].partition("<think>")[0]


def discover(env: Mapping[str, str]) -> tuple[list[str], str]:
    """Addresses and a model's name: of a campaign's service `judge`, or of SLURM's components 1 to n."""
    try:
        given = json.loads(env.get("JUDGE_SERVER_ARGS") or "{}")
        model = str(given.get("model", ""))
        if env.get("QUALIFY_SERVICE_JUDGE") or not given:
            return list(filter(None, env.get("QUALIFY_SERVICE_JUDGE", "").split(","))), model
        groups = range(1, int(given.get("n_servers", 1)) + 1)
        return [f"http://{env[f'SLURM_MASTER_NODE_HET_GROUP_{n}']}:{int(given['port'])}" for n in groups], model
    except KeyError as error:
        raise ValueError(f"$JUDGE_SERVER_ARGS is set, but {error} is not") from None
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"$JUDGE_SERVER_ARGS is not a JSON object with `port` and `n_servers`: {error}") from None


@dataclass
class Judges:
    urls: Sequence[str]
    model: str = ""
    """By default the first that a server lists."""
    key: str = field(default="EMPTY", repr=False)
    sampling: Mapping[str, Any] = field(default_factory=dict)
    timeout: float = 3600
    retries: int = 2
    """Further rounds through all the servers."""

    def __post_init__(self) -> None:
        if not self.urls or not all(url.startswith(("http://", "https://")) and "@" not in url for url in self.urls):
            raise ValueError("give at least one judge's http:// or https:// address, with no credentials in it")
        if not all(parts.hostname and parts.port != 0 for parts in map(urllib.parse.urlsplit, self.urls)):
            raise ValueError("an address has no host")
        self.urls = [url.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1") + "/v1" for url in self.urls]
        self._turns = itertools.count()

    def _request(self, url: str, body: Any, seconds: float) -> Any:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.key}"}
        request, deadline = (
            urllib.request.Request(url, body and json.dumps(body).encode(), headers),
            time.monotonic() + seconds,
        )
        try:
            with urllib.request.build_opener(_NoRedirects).open(request, timeout=seconds) as response:
                data = b""
                while block := response.read1(1 << 16):
                    if len(data := data + block) > MAX_REPLY_BYTES or time.monotonic() > deadline:
                        raise OSError("the reply is too long or too slow")
                return json.loads(data)
        except urllib.error.HTTPError as error:
            kind = OSError if error.code >= 500 or error.code in _PASSING else _Refusal
            raise kind(f"HTTP {error.code} {error.reason}") from None
        except (http.client.HTTPException, ValueError, RecursionError) as error:
            raise OSError(f"not a whole reply in JSON ({type(error).__name__})") from None

    def wait_until_healthy(self, seconds: float) -> None:
        """Until one answers. The others are tried again whenever it is their turn."""
        deadline, errors = time.monotonic() + seconds, {}
        while True:
            for url in self.urls:
                try:
                    listing = self._request(f"{url}/models", None, min(HEALTH_REQUEST_SECONDS, max(seconds, 1)))
                    self.model = self.model or str(listing["data"][0]["id"])
                    return
                except (_Refusal, LookupError, TypeError) as error:
                    if self.model:  # It is up, and need not list its models.
                        return
                    raise Outage(f"{url} lists no model, so name one: {error}") from None
                except OSError as error:
                    errors[url] = error
            if time.monotonic() > deadline:
                raise Outage(
                    f"no judge was healthy within {seconds:g} s: " + "; ".join(f"{u}: {e}" for u, e in errors.items())
                )
            time.sleep(min(1.0, seconds))

    def _ask_one(self, url: str, prompt: str) -> Reply:
        body = {"model": self.model, "messages": [{"role": "user", "content": prompt}], **self.sampling}
        reply = self._request(f"{url}/chat/completions", body, self.timeout)
        try:
            choice = reply["choices"][0]
            text, tokens = choice["message"]["content"], (reply.get("usage") or {}).get("completion_tokens") or 0
            # A server that gives up says so in the reason, or says nothing. Only a judge that ran out of tokens may.
            if choice.get("finish_reason") in ("abort", "error") or not (
                text or choice.get("finish_reason") == "length"
            ):
                raise OSError("the server gave up on the request")
            return Reply("" + (text or ""), int(tokens), choice.get("finish_reason") == "length")
        except (LookupError, TypeError, AttributeError, ValueError):
            raise OSError("the reply is not a chat completion") from None

    def ask(self, prompt: str) -> Reply:
        first, errors, refusing = next(self._turns), {}, set()
        for attempt in range(self.retries + 1):
            for url in (self.urls[(first + offset) % len(self.urls)] for offset in range(len(self.urls))):
                if url in refusing:
                    continue
                try:
                    return self._ask_one(url, prompt)
                except (OSError, _Refusal) as error:
                    errors[url] = error
                    refusing |= {url} if isinstance(error, _Refusal) else set()
            if attempt < self.retries and len(refusing) < len(set(self.urls)):
                time.sleep(min(0.25 * 2**attempt, MAX_PAUSE_SECONDS))
        raise Outage("no judge answered: " + "; ".join(f"{url}: {error}" for url, error in errors.items()))
