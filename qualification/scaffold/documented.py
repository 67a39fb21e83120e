"""The commands that a project's README or Makefile shows, as argument lists."""

import re
import shlex
from collections.abc import Iterator

from qualification.scaffold import started
from qualification.scaffold.sources import Texts
from qualification.training.config import PYTHON

_STARTERS = ("torchrun", "accelerate", "deepspeed", "trl", "bash", "sh")
_NEEDS_A_SHELL_OR_FILLING_IN = re.compile(r"[<>|&;${}`]|\.\.\.|path/to|nproc.per.node[ =]+[A-Z]")
_SEVERAL_HOSTS = re.compile(r"--(?:nnodes|num.nodes|num.machines)[ =]+(?!1\b)")


def _command(line: str, texts: Texts) -> list[str] | None:
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        return None
    # A plan's command is no shell line, so `env` changes the folder and sets the variables.
    settings = []
    if words[:1] == ["cd"] and words[2:3] == ["&&"]:
        settings, words = ["-C", words[1]], words[3:]
    while words and re.match(r"\w+=", words[0]):
        settings.append(words.pop(0))
    # These would install packages. The plan names the interpreter that they would choose.
    if words[:2] in (["uv", "run"], ["poetry", "run"], ["pdm", "run"]) and words[2:]:
        words = ["python", *words[2:]] if words[2].endswith(".py") else words[2:]
    whole = " ".join([*settings, *words])
    if not words or _NEEDS_A_SHELL_OR_FILLING_IN.search(whole) or _SEVERAL_HOSTS.search(whole):
        return None
    if PYTHON.fullmatch(words[0]):
        words[0] = "{python}"
    elif re.fullmatch(r"\./\S+\.sh", words[0]):
        words.insert(0, "bash")
    elif words[0] not in _STARTERS and not started.console_script(words[0], texts):
        return None
    return ["env", *settings, *words] if settings else words


def commands(texts: Texts) -> Iterator[list[str]]:
    """In the order in which a newcomer meets them."""
    pages = [name for name in texts if re.fullmatch(r"readme[^/]*|makefile", name.lower())]
    for page in sorted(pages, key=lambda name: (name.lower() == "makefile", len(name))):
        for line in re.sub(r"\\[ \t\r]*\n", " ", texts[page]).split("\n"):
            if command := _command(line.strip(" \t\r`$@"), texts):
                yield command
