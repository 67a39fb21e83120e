"""Requirements files, as pip and pip-compile write them."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidSdistFilename, InvalidWheelFilename, parse_sdist_filename, parse_wheel_filename

from qualification.io.messages import InputError
from qualification.io.text import read_text
from qualification.stages.deps.locks.model import Lock, Pin

MAX_FILES = 100
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)(?:\s+|=|(?<=^-[rc]))(.+)")
_EDITABLE = re.compile(r"(?:-e|--editable)[\s=]*")
_INDEX_OPTION = re.compile(
    r"-[if]|--(?:(?:extra-)?index-url|no-index|find-links|trusted-host|pre|(?:no|only|prefer)-binary|require-hashes|use-feature)\b"
)
# uv says so in the comment under a pin.
_OVERRIDDEN = re.compile(r"^([\w.-]+)==.*\n(?:[ \t].*\n)*?[ \t]+#.* --override ", re.MULTILINE)
_LOCATION = re.compile(r"[a-z+]+://|file:|\.|/|~|\S+\.(?:whl|tar\.gz|zip)$", re.IGNORECASE)


def read(path: Path, sources: dict[Path, str]) -> Lock:
    """Adds the text of every file that was read to `sources`."""
    lock = Lock("requirements", [])
    _read_into(lock, path, False, sources, (), set())
    return lock


def _read_into(
    lock: Lock,
    path: Path,
    optional: bool,
    sources: dict[Path, str],
    including: tuple[Path, ...],
    done: set[tuple[Path, bool]],
) -> None:
    sources[path] = read_text(path)
    lock.overridden.extend(_OVERRIDDEN.findall(sources[path]))
    for number, line in _lines(sources[path]):
        place = f"{path.name}:{number}"
        if include := _INCLUDE.fullmatch(line):
            target = path.parent / include[2].strip("\"'")
            if target.resolve() in (*including, path.resolve()) or len(sources) >= MAX_FILES:
                raise InputError(f"{path}:{number}: includes go in a circle, or pass the limit of {MAX_FILES} files")
            if not target.is_file():
                raise InputError(f"{path}:{number}: the included file {include[2]} is not there")
            constraint = optional or include[1] in ("-c", "--constraint")
            if (target.resolve(), constraint) not in done:
                done.add((target.resolve(), constraint))
                _read_into(lock, target, constraint, sources, (*including, path.resolve()), done)
        elif not _INDEX_OPTION.match(line):
            try:
                pin = parse(line, place, optional)
            except InputError as error:
                raise InputError(f"{path.parent}/{error}") from None
            if pin:
                lock.pins.append(pin)
            else:
                lock.unchecked.append(f"{place}: {line}")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    joined, first = "", 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line, first = line.strip("\ufeff\u00a0 \t"), first or number
        if line.endswith("\\") and not line.startswith("#"):
            joined += line[:-1]
            continue
        if whole := re.sub(r"(?:^|\s)#.*", "", joined + (" " if line.startswith(("#", "-")) else "") + line).strip():
            yield first, whole
        joined, first = "", 0


def parse(line: str, place: str, optional: bool = False) -> Pin | None:
    """None for a location whose package has no name in the line."""
    line = re.split(
        r"\s--(?:hash|config-settings|global-option)\b", _EDITABLE.sub("", line, 1) if line[0] == "-" else line
    )[0]
    if not (frozen := " @ " in line) and _LOCATION.match(line):
        url, _, marker = line.partition("; ")
        if not (name := _name_in(url.strip())):
            return None
        line = f"{name} @ {url.strip() if '://' in url else 'file:///' + url.strip()}" + (marker and f" ; {marker}")
    try:
        requirement = Requirement(line)
    except (InvalidRequirement, RecursionError) as error:
        raise InputError(f"{place}: not a requirement: {str(error).splitlines()[0]}, in {line[:80]!r}") from None
    exact = next((s.version for s in requirement.specifier if s.operator in ("==", "===") and "*" not in s.version), "")
    url = requirement.url or ""
    vcs = re.match(r"(?:git|hg|svn|bzr)\+", url)
    commit = re.search(r"@([0-9a-fA-F]{7,64})(?:#|$)", url) if vcs else None
    digest = re.search(r"[#&]sha256=([0-9a-f]{64})", url)
    if vcs:
        source = "vcs"
    elif _file_name(url)[0] or url.startswith("http"):
        source = "archive"
    else:
        source = "directory" if url else ""
    return Pin(
        requirement.name,
        place,
        version=exact or _file_name(url)[1],
        range="" if exact else str(requirement.specifier),
        marker=str(requirement.marker or ""),
        extras=tuple(sorted(requirement.extras)),
        commit=commit[1].lower() if commit else "",
        source=source,
        archive_sha256=digest[1] if digest else "",
        optional=optional,
        url=url if frozen and url.startswith("file:") and not _file_name(url)[0] else "",
    )


def _name_in(url: str) -> str:
    egg = re.search(r"[#&]egg=([\w.-]+)", url)
    return egg[1] if egg else _file_name(url)[0]


def _file_name(url: str) -> tuple[str, str]:
    """The name and version in a wheel's or an sdist's file name."""
    name = unquote(re.split(r"[#?]", url)[0].rpartition("/")[2])
    try:
        parsed = parse_wheel_filename(name) if name.endswith(".whl") else parse_sdist_filename(name)
    except (InvalidWheelFilename, InvalidSdistFilename, ValueError):
        return "", ""
    return parsed[0], str(parsed[1])
