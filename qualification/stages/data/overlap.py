"""Finds the validation questions that a training question equals, or nearly equals. Only validation is held in memory."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

MAX_NEAR_ROWS = 50_000
NEAR = 0.8
_MIN_WORDS = 4
_WORD = re.compile(r"[^\W\d]+|#")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\ufeff\u00ad"))
# Space between two digits parts two numbers. Any other is layout.
_BETWEEN_DIGITS = re.compile(r"(?<=\d)\s+(?=\d)")


def _plain(question: str) -> str:
    return (question if question.isascii() else unicodedata.normalize("NFC", question).translate(_INVISIBLE)).casefold()


def digest(question: str) -> bytes:
    """The same for questions that differ only in case and spacing."""
    folded = "".join(_BETWEEN_DIGITS.sub("\0", _plain(question)).split())
    return hashlib.blake2b(folded.encode(errors="surrogatepass"), digest_size=16).digest()


def _phrases(question: str) -> set[int]:
    """Runs of three words, with every number alike."""
    words = _WORD.findall(_NUMBER.sub("#", _plain(question)))
    return set(map(hash, zip(words, words[1:], words[2:], strict=False))) if len(words) >= _MIN_WORDS else set()


class Validation:
    def __init__(self) -> None:
        self.lines: dict[bytes, list[int]] = defaultdict(list)
        self.barest: dict[bytes, list[int]] = defaultdict(list)
        self.phrases: dict[int, set[int]] = {}
        self._index: dict[int, list[int]] = {}
        self._needed: dict[int, float] = {}

    def add(self, line: int, questions: Sequence[str]) -> None:
        self.barest[digest(questions[0])].append(line)
        for own in set(map(digest, questions)):
            self.lines[own].append(line)
        if len(self.phrases) < MAX_NEAR_ROWS:
            self.phrases[line] = _phrases(questions[0])

    def close(self) -> None:
        """Phrases that many questions share are an instruction around them, and say nothing of any one."""
        distinct = {frozenset(own): line for line, own in reversed(self.phrases.items())}
        spread = Counter(phrase for own in distinct for phrase in own)
        common = max(2, min(len(distinct) // 10, 50)) if len(distinct) != 2 else 1
        for own, line in distinct.items():
            telling = [phrase for phrase in own if spread[phrase] <= common]
            self._needed[line] = NEAR * len(telling)
            for phrase in telling:
                self._index.setdefault(phrase, []).append(line)

    def equal_to(self, digests: Sequence[bytes]) -> list[int]:
        """One side must be its row's barest question, since two rows may share an instruction under another key."""
        return [*self.lines.get(digests[0], ()), *(line for own in digests[1:] for line in self.barest.get(own, ()))]

    def near_to(self, question: str) -> list[int]:
        own = _phrases(question)
        shared = Counter(line for phrase in own & self._index.keys() for line in self._index[phrase])
        likely = [line for line, number in shared.items() if number >= self._needed[line]]
        # A short question inside a far longer one is more often a stock phrase than a leak.
        return [
            line
            for line in likely
            if len(own & self.phrases[line]) >= max(NEAR * len(self.phrases[line]), min(len(own) / 2, 8))
        ]
