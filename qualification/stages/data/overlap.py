"""Finds the validation questions that a training question equals, or nearly equals. Only validation is held in memory."""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

MAX_NEAR_ROWS = 50_000
NEAR = 0.8
_MIN_WORDS = 4
_WORD = re.compile(r"[^\W\d]+|#")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\ufeff\u00ad"))
# Space between two digits parts two numbers. Any other is layout.
_BETWEEN_DIGITS = re.compile(r"(?<=\d)\s+(?=\d)")
# Most text is ASCII, for which tables give what these patterns give, several times faster.
_SPACES, _DIGITS = bytes(code for code in range(128) if chr(code).isspace()), b"0123456789"
_KINDS = bytes.maketrans(_DIGITS + _SPACES, b"0" * 10 + b" " * len(_SPACES))
_DIGITS_ALIKE, _ASCII_NUMBER = bytes.maketrans(_DIGITS, b"0" * 10), re.compile(rb"00*(?:[.,]0+)*")
_ONLY_WORDS = bytes(code if _WORD.match(chr(code)) else ord(" ") for code in range(256))


def _plain(question: str) -> str:
    return (question if question.isascii() else unicodedata.normalize("NFC", question).translate(_INVISIBLE)).casefold()


def digest(question: str) -> bytes:
    """The same for questions that differ only in case and spacing."""
    plain = _plain(question)
    kinds = plain.encode().translate(_KINDS) if plain.isascii() else None
    if kinds is None or b"0 0" in kinds or b"0  " in kinds:
        folded = "".join(_BETWEEN_DIGITS.sub("\0", plain).split()).encode(errors="surrogatepass")
    else:
        folded = plain.encode().translate(None, _SPACES)
    return hashlib.blake2b(folded, digest_size=16).digest()


def _words(question: str) -> list[str]:
    """With every number alike."""
    if not (plain := _plain(question)).isascii():
        return _WORD.findall(_NUMBER.sub("#", plain))
    text = _ASCII_NUMBER.sub(b"#", plain.encode().translate(_DIGITS_ALIKE))
    return text.replace(b"#", b" # ").translate(_ONLY_WORDS).decode().split()


def _runs(words: Sequence[str]) -> Iterator[int]:
    return map(hash, zip(words, words[1:], words[2:] if len(words) >= _MIN_WORDS else (), strict=False))


class Validation:
    def __init__(self) -> None:
        self.lines: dict[bytes, list[int]] = defaultdict(list)
        self.barest: dict[bytes, list[int]] = defaultdict(list)
        self.phrases: dict[int, set[int]] = {}
        self._index: dict[int, list[int]] = {}
        self._needed: dict[int, float] = {}

    def add(self, line: int, questions: Sequence[str]) -> None:
        self.barest[digest(questions[0])].append(line)
        for question_digest in set(map(digest, questions)):
            self.lines[question_digest].append(line)
        if len(self.phrases) < MAX_NEAR_ROWS:
            self.phrases[line] = set(_runs(_words(questions[0])))

    def close(self) -> None:
        """Phrases that many questions share are an instruction around them, and say nothing of any one."""
        distinct = {frozenset(phrases): line for line, phrases in reversed(self.phrases.items())}
        spread = Counter(phrase for phrases in distinct for phrase in phrases)
        common = max(2, min(len(distinct) // 10, 50)) if len(distinct) != 2 else 1
        for phrases, line in distinct.items():
            telling = [phrase for phrase in phrases if spread[phrase] <= common]
            self._needed[line] = NEAR * len(telling)
            for phrase in telling:
                self._index.setdefault(phrase, []).append(line)

    def equal_to(self, digests: Sequence[bytes]) -> list[int]:
        """One side must be its row's barest question, since two rows may share an instruction under another key."""
        return [
            *self.lines.get(digests[0], ()),
            *(line for bare_digest in digests[1:] for line in self.barest.get(bare_digest, ())),
        ]

    def near_to(self, question: str) -> list[int]:
        if self._index.keys().isdisjoint(_runs(words := _words(question))):
            return []
        phrases = set(_runs(words))
        shared = Counter(line for phrase in phrases & self._index.keys() for line in self._index[phrase])
        likely = [line for line, number in shared.items() if number >= self._needed[line]]
        # A short question inside a far longer one is more often a stock phrase than a leak.
        return [
            line
            for line in likely
            if len(phrases & self.phrases[line]) >= max(NEAR * len(self.phrases[line]), min(len(phrases) / 2, 8))
        ]
