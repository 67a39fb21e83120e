"""The options that a program takes, from its parser. They guide the search for its resume, and are not evidence."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import inspect
import re
import sys
import tokenize
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..events import Event
from ..listener import Listener
from ..patching import Hook, before

if TYPE_CHECKING:
    from ..updates import Step

_DEEPEST, _MOST_OPTIONS = 4, 2000
_FLAG = re.compile(r"--\w[\w.-]*=?")


@dataclass
class Option:
    """`Option` in history/options.py says what each means. No text that an option holds is told, since it may be secret."""

    flag: str
    kind: str
    number: int = 0
    choices: list[str] = field(default_factory=list)


@dataclass
class Options(Event):
    event = "options"
    options: list[Option]
    loads: bool = False


def _option(flag: str, value: Any, is_switch: bool = False, is_number: bool = False) -> Option:
    if is_switch or isinstance(value, bool):
        return Option(flag, "switch" if is_switch else "truth", int(value is True))
    if is_number or isinstance(value, int):
        return Option(flag, "number", value if isinstance(value, int) else 0)
    is_set = value is not None and not (isinstance(value, str) and value.lower() in ("", "none"))
    return Option(flag, "text", int(is_set))


def _parameters(function: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The names and defaults of a function's or a dataclass's, with those of the dataclasses within."""
    for name, parameter in inspect.signature(function).parameters.items():
        default = None if parameter.default is parameter.empty else parameter.default
        inner = type(default) if dataclasses.is_dataclass(default) else parameter.annotation
        if isinstance(inner, str):
            inner = vars(inspect.getmodule(function)).get(inner)
        if dataclasses.is_dataclass(inner) and depth < _DEEPEST:
            yield from _parameters(inner, f"{prefix}{name}.", depth + 1)
        else:
            yield prefix + name, default


def _keys(settings: Mapping[Any, Any], prefix: str = "") -> Iterator[Option]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _keys(value, f"{prefix}{key}.")
        else:
            yield _option(f"{prefix}{key}", value)


def _of_argparse(parser: Any, parsed: Any) -> Iterator[Option]:
    for action in parser._actions:
        if not action.option_strings:
            continue
        flag = next((flag for flag in action.option_strings if flag.startswith("--")), action.option_strings[0])
        value = getattr(parsed, action.dest, action.default)
        option = _option(flag, value, action.nargs == 0, action.type is int)
        option.choices = [choice for choice in action.choices or () if isinstance(choice, str)]
        yield option


def _of_click(context: Any) -> Iterator[Option]:
    for parameter in context.command.params:
        if flags := [flag for flag in parameter.opts if flag.startswith("--")]:
            is_number = parameter.type.name.startswith("integer")
            option = _option(flags[0], context.params.get(parameter.name), parameter.is_flag, is_number)
            option.choices = [choice for choice in getattr(parameter.type, "choices", ()) if isinstance(choice, str)]
            yield option


def _of_tyro(function: Any) -> Iterator[Option]:
    for name, default in _parameters(function):
        yield _option(f"--{name.replace('_', '-')}", default, isinstance(default, bool))


def _script() -> list[ast.AST]:
    with tokenize.open(str(sys.modules["__main__"].__file__)) as file:
        return list(ast.walk(ast.parse(file.read())))


def _texts(nodes: Any) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _compared_with(script: list[ast.AST], name: str) -> list[str]:
    """The texts that the script compares a variable of this name with."""
    found = []
    for node in (node for node in script if isinstance(node, ast.Compare)):
        if name in (getattr(node.left, "id", ""), getattr(node.left, "attr", "")):
            found += _texts(ast.walk(node))
    return found


def _without_parser(script: list[ast.AST]) -> Iterator[Option]:
    """Such a script looks for words in `sys.argv`, or lets its arguments overwrite its global variables."""
    variables = vars(sys.modules["__main__"])
    given = {word.partition("=")[0][2:] for word in sys.argv[1:] if word.startswith("--") and "=" in word}
    if given & variables.keys() or any(getattr(node, "id", "") in ("exec", "globals") for node in script):
        assignments = (node for node in getattr(script[0], "body", ()) if isinstance(node, ast.Assign))
        for node in (node for node in assignments if isinstance(node.value, ast.Constant)):
            if name := getattr(node.targets[0], "id", ""):
                yield _option(f"--{name}", variables.get(name))
        # Such a script would refuse any other flag that it does not look for itself.
        script = [part for node in script if isinstance(node, ast.Compare) for part in ast.walk(node)]
    for flag in dict.fromkeys(filter(_FLAG.fullmatch, _texts(script))):
        yield Option(flag.rstrip("="), "text" if flag.endswith("=") else "word")


class Parsers(Listener):
    def attach(self) -> None:
        self._options: list[Option] = []
        self._has_read_script = False

    def is_wanted(self) -> bool:
        return self.observer.settings.learn

    def check_hooks(self) -> Iterator[Hook]:
        yield Hook("argparse:ArgumentParser._parse_known_args", self._argparse, optional=True)
        yield Hook("hydra._internal.hydra:Hydra.compose_config", self._hydra, optional=True)
        for click in ("click.core", "typer._click.core"):
            yield Hook(f"{click}:Command.invoke", before(self._click), optional=True)
        yield Hook("tyro:cli", before(self._tyro), optional=True)
        yield Hook("fire.core:_CallAndUpdateTrace", before(self._fire), optional=True)

    def _tell(self, options: Iterator[Option]) -> None:
        """What cannot be read costs only a guess."""
        with contextlib.suppress(Exception):
            found = list(options)[:_MOST_OPTIONS]
            self._options += found
            self.observer.journal.write(Options(found))

    def _argparse(self, original: Callable[..., Any], parser: Any, /, *arguments: Any, **named: Any) -> Any:
        result = original(parser, *arguments, **named)
        self._tell(_of_argparse(parser, result[0]))
        return result

    def _hydra(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        composed = original(*arguments, **named)
        settings = sys.modules["omegaconf"].OmegaConf.to_container(composed, resolve=False)
        self._tell(_keys({key: value for key, value in settings.items() if key != "hydra"}))
        return composed

    def _click(self, command: Any, /, ctx: Any) -> None:
        self._tell(_of_click(ctx))

    def _tyro(self, /, f: Any = None, *_: Any, **__: Any) -> None:
        self._tell(_of_tyro(f))

    def _fire(self, /, component: Any, *_: Any, **__: Any) -> None:
        def options() -> Iterator[Option]:
            yield from (_option(f"--{name}", default) for name, default in _parameters(component))

        self._tell(options())

    def prepare_step(self, step: Step) -> None:
        if self._has_read_script:
            return
        self._has_read_script = True
        with contextlib.suppress(OSError, AttributeError, SyntaxError, ValueError, RecursionError):
            script = _script()
            options = self._options or list(_without_parser(script))
            for option in (option for option in options if option.kind == "text"):
                name = option.flag.lstrip("-").rpartition(".")[2].replace("-", "_")
                option.choices = option.choices or _compared_with(script, name)
            loads = any(getattr(node, "attr", "").startswith("load_state") for node in script)
            self.observer.journal.write(Options(options, loads))
