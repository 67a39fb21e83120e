"""Makes undefined symbols readable, and finds what they were probably meant to be."""

import re
from collections.abc import Iterable, Sequence

from qualification.core.session import Session
from qualification.stages.native.linker.elf import Elf

MAX_SYMBOLS = 400
MAX_LOOKALIKES = 3


def stem(symbol: str) -> str:
    """The mangled name without its parameters or ABI tags; nothing for a C symbol."""
    match = re.match(r"_Z(?:NK?)?(?=\d)", symbol)
    if not match:
        return ""
    end = match.end()
    while (length := re.match(r"\d{1,4}", symbol[end:])) and (end == match.end() or "N" in match[0]):
        end += length.end() + int(length[0])
    return symbol[:end] + (symbol[end] if re.match(r"[CD]\d", symbol[end:]) else "")


def lookalikes(symbol: str, providers: Iterable[Elf]) -> list[str]:
    start = stem(symbol)
    prefix = start.encode(errors="surrogateescape")
    holders = [elf for elf in providers if start and elf.mentions(prefix)]
    names = {
        name.decode(errors="replace") for elf in holders for name in elf.exports.default if name.startswith(prefix)
    }
    alike = [name for name in names if stem(name) == start and name != symbol]
    # The other string ABI first, since it is the likeliest explanation.
    return sorted(alike, key=lambda name: (("cxx11" in name) == ("cxx11" in symbol), name))[:MAX_LOOKALIKES]


def demangle(session: Session, symbols: Sequence[str]) -> dict[str, str]:
    """By binutils' c++filt, in a process of its own. Without it the names stay as they are."""
    mangled = [symbol for symbol in dict.fromkeys(symbols) if re.fullmatch(r"_Z[\w.$]{1,2000}", symbol)][:MAX_SYMBOLS]
    lines = (session.output(["c++filt", *mangled]) or "").splitlines() if mangled else []
    return dict(zip(mangled, lines, strict=True)) if len(lines) == len(mangled) else {}
