"""Which of the project's files a command starts."""

import functools
import itertools
import posixpath
import re
import tomllib
from collections.abc import Sequence

from qualification.scaffold import sources
from qualification.scaffold.sources import Texts


def without_env(command: Sequence[str]) -> tuple[str, list[str]]:
    """The folder that it runs in, and the command from its program on."""
    folder, words = "", list(command)
    if words[:1] == ["env"]:
        words = words[1:]
        if words[:1] == ["-C"] and words[1:]:
            folder, words = words[1], words[2:]
    while words and re.match(r"\w+=", words[0]):
        words = words[1:]
    return folder, words


@functools.lru_cache(maxsize=1)
def _console_scripts(pyproject: str) -> dict[str, object]:
    try:
        return dict(tomllib.loads(pyproject)["project"]["scripts"])
    except (KeyError, TypeError, ValueError):
        return {}


def console_script(program: str, texts: Texts) -> str | None:
    """The file behind a command that the project installs."""
    target = _console_scripts(texts.get("pyproject.toml", "")).get(program)
    return sources.file_of(target.partition(":")[0], texts) if isinstance(target, str) else None


def modules(words: Sequence[str]) -> list[str]:
    return [word for before, word in itertools.pairwise(words) if before in ("-m", "--module")]


def _programs(words: Sequence[str], folder: str, texts: Texts) -> list[str]:
    """In the order of the words."""
    found, named = [], modules(words)
    for word in words:
        paths = [word] if word.endswith((".py", ".sh")) else []
        if word in named:
            module = word.replace(".", "/")
            paths = [f"{root}{module}{end}" for root in ("", "src/") for end in (".py", "/__main__.py")]
        paths = [posixpath.normpath(posixpath.join(folder, path)) for path in paths]
        found += [path for path in paths if path in texts][:1]
    return found


def by_command(command: Sequence[str], texts: Texts) -> str | None:
    """A later Python file among the words is an argument, such as a configuration."""
    folder, words = without_env(command)
    if words and (own := console_script(words[0], texts)):
        return own
    return next(iter(_programs(words, folder, texts)), None)


def shell_words(text: str) -> list[str]:
    return re.findall(r"[^\s\"'\\;=]+", re.sub(r"(?m)(?:^|\s)#.*", "", text))


def by_shell(script: str, texts: Texts) -> list[str]:
    """Paths may be from the project's folder or the script's own, and may start with a variable for either."""
    words = [re.sub(r"^.*(?:\$\w+|[)}])/", "", word) for word in shell_words(texts[script])]
    found = [*_programs(words, "", texts), *_programs(words, posixpath.dirname(script), texts)]
    return [name for name in dict.fromkeys(found) if name.endswith(".py")]
