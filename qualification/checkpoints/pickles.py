"""Parses a pickle into inert data. Nothing is imported, called or hashed.

`pickle.Unpickler` will not do, even with `find_class` overridden: it reads whole arrays into memory, does not say where
they lie, and can be made to allocate or recurse without bound.
"""

import io
import pickletools
import struct
from dataclasses import dataclass, field
from typing import Any

from qualification.checkpoints.spans import Malformed, Span

MAX_OPERATIONS = 8_000_000
MAX_ARGUMENT_BYTES = 64 << 20

_OPERATIONS = {operation.code.encode("latin-1"): operation for operation in pickletools.opcodes}
_LITERALS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "STRING", "UNICODE"}
_LITERALS |= {"BINSTRING", "SHORT_BINSTRING"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_BYTES = {"SHORT_BINBYTES": 1, "BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8}
_TEXT = {"SHORT_BINUNICODE": 1, "BINUNICODE": 4, "BINUNICODE8": 8}


@dataclass(frozen=True, slots=True)
class Global:
    name: str


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """What would have been built by calling `name`. A dict is the record named "dict", with `pairs`."""

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    pairs: list[tuple[Any, Any]] = field(default_factory=list)


class PlacedFloat(float):
    """A float that knows where its eight big-endian bytes are."""

    span: Span


class PlacedText(str):
    """Protocol 2 stores an array's bytes as text, so text knows where it is too."""

    span: Span


class _Bounded:
    """Refuses a length that the data cannot have, before anything is allocated for it."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.file = file

    def read(self, length: int) -> bytes:
        if length > MAX_ARGUMENT_BYTES:
            raise Malformed(f"a pickled value is longer than the limit of {MAX_ARGUMENT_BYTES >> 20} MiB")
        data = self.file.read(length)
        if len(data) < length:
            raise Malformed("truncated: the pickle ends too early")
        return data

    def readline(self) -> bytes:
        return self.file.readline(1 << 20)


def load(span: Span, references: list[Record] | None = None) -> tuple[Any, Span]:
    """The first pickle in the span, and what follows it. Its persistent references are added to `references`."""
    with span.open() as file:
        machine = _Machine(span, file, [] if references is None else references)
        try:
            return machine.run(), span.part(file.tell())
        except (IndexError, KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
            raise Malformed(f"a broken pickle near byte {file.tell():,} ({type(error).__name__})") from None


class _Machine:
    def __init__(self, span: Span, file: io.BufferedReader, references: list[Record]) -> None:
        self.span, self.file, self.input, self.references = span, file, _Bounded(file), references
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        for _ in range(MAX_OPERATIONS):
            operation = _OPERATIONS[self.input.read(1)]
            name = operation.name
            if name == "STOP":
                return self.stack.pop()
            if name in _BYTES or name in _TEXT or name == "BINFLOAT":
                self.stack.append(self.placed(name))
            else:
                self.step(name, operation.arg.reader(self.input) if operation.arg else None)  # type: ignore[arg-type]
        raise Malformed(f"a pickle has more than the limit of {MAX_OPERATIONS:,} operations")

    def placed(self, name: str) -> Any:
        length = 8 if name == "BINFLOAT" else int.from_bytes(self.input.read(_BYTES.get(name) or _TEXT[name]), "little")
        span = self.span.part(self.file.tell(), length)
        if name in _BYTES:
            self.file.seek(length, io.SEEK_CUR)
            return span
        data = self.input.read(length)
        value = PlacedText(data, "utf-8", "surrogatepass") if name in _TEXT else PlacedFloat(*struct.unpack(">d", data))
        value.span = span
        return value

    def marked(self) -> list[Any]:
        items, self.stack = self.stack, self.outer.pop()
        return items

    def top(self, number: int) -> list[Any]:
        return [self.stack.pop() for _ in range(number)][::-1]

    def step(self, name: str, argument: Any) -> None:
        if name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            self.memo[self.key(len(self.memo) if argument is None else argument)] = self.stack[-1]
        elif name == "MARK":
            self.outer.append(self.stack)
            self.stack = []
        elif name in ("APPEND", "APPENDS", "ADDITEMS"):
            items = self.top(1) if name == "APPEND" else self.marked()
            target = self.stack[-1]
            (target if isinstance(target, list) else target.items).extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self.top(2) if name == "SETITEM" else self.marked()
            self.stack[-1].pairs.extend(zip(items[::2], items[1::2], strict=True))
        elif name == "BUILD":
            target, state = self.top(2)
            if not isinstance(target, Record) or target.state is not None:
                raise ValueError("only a new object can be given state")
            target.state = state
            self.stack.append(target)
        elif name == "POP" and self.stack:
            self.stack.pop()
        elif name in ("POP", "POP_MARK"):
            self.marked()
        elif name not in ("PROTO", "FRAME", "READONLY_BUFFER"):
            value = self.value(name, argument)
            self.stack.append(value)

    @staticmethod
    def key(number: int) -> int:
        if not 0 <= number < 1 << 32:  # Larger keys can be chosen to collide.
            raise ValueError("not a memo key")
        return number

    def value(self, name: str, argument: Any) -> Any:
        if name in _LITERALS:
            return argument
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        match name:
            case "BINGET" | "LONG_BINGET" | "GET":
                return self.memo[argument]
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self.top(int(name[-1])))
            case "TUPLE":
                return tuple(self.marked())
            case "EMPTY_LIST" | "LIST":
                return self.marked() if name == "LIST" else []
            case "EMPTY_DICT" | "DICT":
                items = self.marked() if name == "DICT" else []
                return Record("dict", pairs=list(zip(items[::2], items[1::2], strict=True)))
            case "EMPTY_SET" | "FROZENSET":
                return Record("set", items=self.marked() if name == "FROZENSET" else [])
            case "DUP":
                return self.stack[-1]
            case "GLOBAL" | "STACK_GLOBAL":
                return _global(argument.split(" ", 1) if argument else self.top(2))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                callee, arguments, *keywords = self.top(3 if name == "NEWOBJ_EX" else 2)
                return _call(callee, (*arguments, *keywords) if keywords else arguments)
            case "INST":
                return _call(_global(argument.split(" ", 1)), tuple(self.marked()))
            case "OBJ":
                callee, *arguments = self.marked()
                return _call(callee, tuple(arguments))
            case "BINPERSID" | "PERSID":
                self.references.append(Record("persistent", (self.stack.pop() if argument is None else argument,)))
                return self.references[-1]
        raise Malformed(f"the pickle operation {name} refers to data outside the file")


def _global(parts: list[str]) -> Global:
    module, name = parts
    if not isinstance(module, str) or not isinstance(name, str) or len(module) + len(name) > 1000:
        raise ValueError("not a name")
    module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
    return Global(f"{module.replace('numpy.core', 'numpy._core')}.{name}")


def _call(callee: Any, arguments: Any) -> Record:
    if not isinstance(arguments, tuple):
        raise TypeError("arguments are not a tuple")
    return Record(callee.name, arguments) if isinstance(callee, Global) else Record("call", (callee, arguments))
