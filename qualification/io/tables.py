"""Turns a TOML table into typed, frozen values, forgiving letter case and explaining everything else."""

import difflib
import re
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")


class TableError(ValueError):
    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def convert(table: Any, kind: type[T]) -> T:
    if not isinstance(table, dict):
        raise TableError(f"expected a table, found {type(table).__name__}")
    try:
        return msgspec.convert(_fold(table, inspect.type_info(kind)), kind)
    except msgspec.ValidationError as error:
        message, _, path = str(error).partition(" - at `$.")
        key = re.split(r"\W", path)[0]
        message = message.replace("Object missing required field", "missing key").replace(" | null", "")
        if re.match(r"Expected `array.*got `str`", message):
            message += '; write a list such as ["a", "b"] (commands are argument lists, never shell strings)'
        if "matching regex" in message:
            message = 'write it as "module:function"' if "[^:" in message else "not a valid name"
        raise TableError(f"`{path.rstrip('`')}`: {message}" if path else message, key) from None


def known_keys(table: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    folded: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if name not in names:
            raise TableError(f"unknown key `{key}`; {suggestion(name, sorted(names))}", key)
        if name in folded:
            raise TableError(f"`{key}` is given twice", key)
        folded[name] = value
    return folded


def suggestion(word: str, known: Sequence[str]) -> str:
    near = difflib.get_close_matches(word, known, 1)
    return f"did you mean `{near[0]}`?" if near else f"choose from {', '.join(known)}"


def _fold(value: Any, kind: inspect.Type) -> Any:
    if isinstance(kind, inspect.UnionType):
        for member in kind.types:
            value = _fold(value, member)
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in kind.fields}
        return {key: _fold(item, fields[key]) for key, item in known_keys(value, fields).items()}
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        return {_fold(key, kind.key_type): _fold(item, kind.value_type) for key, item in value.items()}
    elif isinstance(kind, inspect.VarTupleType) and isinstance(value, list):
        return [_fold(item, kind.item_type) for item in value]
    elif isinstance(kind, inspect.LiteralType) and isinstance(value, str):
        choices = [choice for choice in kind.values if isinstance(choice, str)]
        if value.lower() not in choices:
            raise TableError(f"unknown value {value!r}; {suggestion(value.lower(), choices)}", value)
        return value.lower()
    return value
