"""What conda exports: an environment file, the lines of `list --export`, or those of `list --explicit`."""

import re
from collections.abc import Iterator
from pathlib import Path

from qualification.io.messages import InputError
from qualification.stages.deps.locks import requirements
from qualification.stages.deps.locks.model import Lock, Pin

CONDA = "conda"
_SIGNS = re.compile(r"^(?:@EXPLICIT|dependencies\s*:|[\w.-]+=[\w.!+]+=\w+\s*$)", re.MULTILINE | re.IGNORECASE)
_SPEC = re.compile(r"(?:\S+::)?([\w.-]+)\s*(?:(={1,2}|(?<=\s))([\w.!+*]+)(?:[=\s]([\w.+*]+))?|([<>!~].*))?")
_FILE = re.compile(r"\S*/([\w.-]+)-([^-/]+)-([^-/]+)\.(?:conda|tar\.bz2)(?:#(?:sha256:)?([0-9a-f]+))?")
_HEADING = re.compile(r"@EXPLICIT|List of packages in environment.*", re.IGNORECASE)


def is_export(text: str) -> bool:
    return bool(_SIGNS.search(text))


def _pin(line: str, place: str) -> Pin:
    if file := _FILE.fullmatch(line):
        return Pin(file[1], place, file[2], source=CONDA, build=file[3], archive_sha256=file[4] or "")
    if not (spec := _SPEC.fullmatch(line)):
        raise InputError(f"{place}: not a conda package: {line[:80]!r}")
    name, sign, version, build, other = spec.groups("")
    if build == "pypi_0":
        return Pin(name, place, version)
    if version and "*" not in version and (build or sign == "=="):
        return Pin(name, place, version, source=CONDA, build=build)
    # One equals sign names a series.
    return Pin(name, place, range=f"=={version.rstrip('.*')}.*" if version.strip("*") else other, source=CONDA)


def _listed(text: str, path: Path) -> Iterator[tuple[str, bool]]:
    """The lines of an environment file, and whether each is pip's."""
    import yaml

    try:
        for item in yaml.load(text, yaml.BaseLoader)["dependencies"]:
            yield from (
                ((line.strip(), True) for line in item["pip"]) if isinstance(item, dict) else [(item.strip(), False)]
            )
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    except (TypeError, KeyError, AttributeError):
        raise InputError(f"{path}: `dependencies` must be a list of packages, and of one `pip` list") from None


def read(text: str, path: Path) -> Lock:
    lock = Lock(CONDA, [])
    if not re.search(r"^dependencies\s*:", text, re.MULTILINE):
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if line and not line.startswith("#") and not _HEADING.fullmatch(line):
                lock.pins.append(_pin(line, f"{path.name}:{number}"))
        return lock
    for line, from_pip in _listed(text, path):
        place = f"{path.name}:{text[: max(text.find(f'- {line}'), 0)].count(chr(10)) + 1}"
        if not from_pip:
            lock.pins.append(_pin(line, place))
        elif not line.startswith("-") and (pin := requirements.parse(line, place)):
            lock.pins.append(pin)
        else:
            lock.unchecked.append(f"{place}: {line}")
    return lock
