"""Predicts what glibc's loader does with a library, without running it.

A needed name is looked for among what is loaded; as a path, if it has a slash; in the RPATHs up the chain that loaded
the requester, unless it has a RUNPATH; in LD_LIBRARY_PATH; in its own RUNPATH; in the cache; in the default folders.
Dependencies load breadth-first. Symbols bind in the global scope and then in the opened library's own closure.
"""

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from qualification.core import runtimes
from qualification.io.messages import InputError
from qualification.stages.native.linker.elf import Elf
from qualification.stages.native.linker.system import System, version_key

_TOKEN = re.compile(r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)(?!\w))")
_PYTHON_SYMBOL = re.compile(r"_?Py")
# Every glibc system has these, so a target that is given without a sysroot is assumed to.
_BASE_SYSTEM = re.compile(r"(?:lib(?:c|m|dl|rt|pthread|util|resolv|gcc_s|stdc\+\+)|ld-linux[\w-]*)\.so\.\d+")

MISSING, UNLOADABLE, VERSION, SYMBOLS, DRIVER, ASSUMED, BORROWED = (
    *("missing", "unloadable", "version", "symbols", "driver", "assumed", "borrowed"),
)
FATAL = (MISSING, UNLOADABLE, VERSION, SYMBOLS)


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that the loader would stop at, or that could not be checked."""

    kind: str
    chain: tuple[str, ...]
    """From the opened library to the one that asks."""
    name: str = ""
    provider: str = ""
    details: tuple[str, ...] = ()


@dataclass(eq=False)
class Loaded:
    elf: Elf
    path: str
    """As it was opened, links and all, since that is what $ORIGIN means."""
    parent: "Loaded | None" = None
    needs: "dict[str, Loaded | None]" = field(default_factory=dict)

    def lineage(self) -> "Iterator[Loaded]":
        yield self
        if self.parent:
            yield from self.parent.lineage()

    @property
    def chain(self) -> tuple[str, ...]:
        return tuple(os.path.normpath(loaded.path) for loaded in self.lineage())[::-1]


@dataclass(frozen=True)
class Load:
    closure: list[Loaded]
    events: list[Event]

    @property
    def succeeds(self) -> bool:
        return not any(event.kind in FATAL for event in self.events)


class Disk:
    """Each file is parsed once, and each folder looked for once."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._files: dict[str, Elf | InputError] = {}
        self.is_folder = functools.cache(lambda path: os.path.isdir(system.follow(path) if system.root else path))

    def elf(self, path: str) -> Elf:
        real = self.system.follow(path)
        if real not in self._files:
            try:
                self._files[real] = Elf(real)
            except InputError as error:
                self._files[real] = error
        if isinstance(found := self._files[real], InputError):
            raise found
        return found


@dataclass
class Process:
    disk: Disk
    cwd: str
    library_path: Sequence[str] = ()
    bare_target: bool = False
    """The target's own libraries are not at hand."""
    executable: Loaded | None = None
    names: dict[str, Loaded] = field(default_factory=dict)
    files: dict[str, Loaded] = field(default_factory=dict)
    scope: list[Loaded] = field(default_factory=list)
    visible: frozenset[bytes] = frozenset()
    """Further symbols that are known to be in the global scope."""

    def fork(self) -> "Process":
        fresh = Process(self.disk, self.cwd, self.library_path, self.bare_target, self.executable)
        fresh.names, fresh.files, fresh.scope, fresh.visible = (
            dict(self.names),
            dict(self.files),
            list(self.scope),
            self.visible,
        )
        return fresh

    def start(self, executable: str | None, hooks: Sequence[str] = ()) -> Load:
        """The program, then LD_PRELOAD's libraries, then what they all need. All of it is the global scope."""
        events: list[Event] = []
        if executable:
            self.executable = self._register(Loaded(self.disk.elf(executable), os.path.realpath(executable)))
            if interpreter := self.executable.elf.interpreter:
                self._register(Loaded(self.disk.elf(interpreter), interpreter))
        preloaded = [self._need(hook, self.executable, events, {}, True) for hook in hooks]
        first = [loaded for loaded in (self.executable, *preloaded) if loaded]
        self.scope = self._close(first, events, {})
        return Load(self.scope, self._bind(self.scope, self.scope, events))

    def adopt(self, paths: Sequence[str]) -> None:
        """Takes libraries that a real process had mapped as loaded, each in a scope of its own."""
        adopted = []
        for path in paths:
            try:
                if (elf := self.disk.elf(path)).path not in self.files and elf.is_shared:
                    adopted.append(self._register(Loaded(elf, path)))
            except InputError:
                continue
        wanted = {name for loaded in adopted for name in loaded.elf.needed}
        for loaded in adopted:
            if os.path.basename(loaded.path) in wanted:
                self.names.setdefault(os.path.basename(loaded.path), loaded)
        self._close(adopted, [], {})

    def dlopen(self, path: str, spare: Mapping[str, str] | None = None) -> Load:
        """With RTLD_NOW, as Python does. `spare` gives, by name, libraries to take as loaded if no search finds them."""
        events: list[Event] = []
        known = set(self.files)
        root = self._open(path, None, path, events, True)
        if root is None:
            return Load([], events or [Event(UNLOADABLE, (path,), details=("it is not there",))])
        closure = self._close([root], events, spare or {})
        return Load(
            closure, self._bind([loaded for loaded in closure if loaded.elf.path not in known], closure, events)
        )

    def _register(self, loaded: Loaded, *names: str) -> Loaded:
        self.files.setdefault(loaded.elf.path, loaded)
        for name in filter(None, (loaded.path, loaded.elf.soname, *names)):
            self.names.setdefault(name, loaded)
        return loaded

    def _close(self, first: list[Loaded], events: list[Event], spare: Mapping[str, str]) -> list[Loaded]:
        closure = list(first)
        for loaded in closure:
            for name in loaded.elf.needed:
                if name not in loaded.needs:
                    loaded.needs[name] = self._need(name, loaded, events, spare)
                if (needed := loaded.needs[name]) and needed not in closure:
                    closure.append(needed)
        return closure

    def _need(
        self, name: str, asker: Loaded | None, events: list[Event], spare: Mapping[str, str], hook: bool = False
    ) -> Loaded | None:
        if name in self.names:
            return self.names[name]
        chain = asker.chain if asker and not hook else ()
        parent, skipped = None if hook else asker, []
        # A hook is named by the plan, and lies on this host even when the target has a sysroot.
        as_path = name if hook and os.path.isabs(name) and os.path.exists(name) else self._expand(name, asker)
        for candidate in [as_path] if "/" in name else self._candidates(name, asker):
            problems: list[Event] = []
            if loaded := self._open(candidate, parent, name, problems, "/" in name):
                return loaded
            if problems and problems[0].kind == UNLOADABLE:  # Not a library at all: the loader looks no further.
                events.append(msgspec.structs.replace(problems[0], chain=chain or (candidate,)))
                return None
            skipped += [f"{candidate} is for {problem.details[0]}" for problem in problems]
        if name in spare and (loaded := self._open(spare[name], None, name, [], False)):
            events.append(Event(BORROWED, chain, name, loaded.path))
            return loaded
        if runtimes.DRIVER_LIBRARY.fullmatch(name):
            events.append(Event(DRIVER, chain, name))
        elif self.bare_target and _BASE_SYSTEM.fullmatch(name):
            events.append(Event(ASSUMED, chain, name))
        else:
            events.append(Event(MISSING, chain, name, details=(*skipped, *dict.fromkeys(self._folders(asker)))))
        return None

    def _open(self, path: str, parent: Loaded | None, name: str, problems: list[Event], direct: bool) -> Loaded | None:
        system = self.disk.system
        if not os.path.exists(system.follow(path) if system.root else path):
            return None
        try:
            elf = self.disk.elf(path)
            if elf.machine != system.machine:
                reason = f"it is built for {elf.machine}, not {system.machine}"
                problems.append(
                    Event(UNLOADABLE if direct else MISSING, (path,), name, path, (reason if direct else elf.machine,))
                )
                return None
            if not elf.is_shared:
                raise InputError("it is a program or an object file, not a shared library")
            _ = elf.imports, elf.exports, elf.soname, elf.runpath, elf.rpath
        except InputError as error:
            problems.append(
                Event(UNLOADABLE, (path,), name, path, (str(error).rpartition(f"{os.path.basename(path)}: ")[2],))
            )
            return None
        return self._register(self.files.get(elf.path) or Loaded(elf, path, parent), name)

    def _expand(self, path: str, owner: Loaded | None) -> str:
        system = self.disk.system
        values = {
            "ORIGIN": os.path.dirname(owner.path) if owner else self.cwd,
            "LIB": system.lib,
            "PLATFORM": system.platform,
        }
        expanded = _TOKEN.sub(lambda token: values[token[1] or token[2]], path)
        return system.root + expanded if path.startswith("/") else os.path.join(self.cwd, expanded)

    def _folders(self, asker: Loaded | None) -> Iterator[str]:
        """The search path up to the cache."""
        if asker is None or asker.elf.runpath is None:
            for loaded in (*(asker.lineage() if asker else ()), *filter(None, [self.executable])):
                yield from (self._expand(folder, loaded) for folder in loaded.elf.rpath)
        for folder in self.library_path:
            inside = self._expand(folder, self.executable)
            yield inside if self.disk.is_folder(inside) or not folder.startswith("/") else folder
        yield from (self._expand(folder, asker) for folder in (asker and asker.elf.runpath) or ())

    def _candidates(self, name: str, asker: Loaded | None) -> Iterator[str]:
        system = self.disk.system

        def within(folders: Iterator[str]) -> Iterator[str]:
            for folder in filter(self.disk.is_folder, folders):
                inner = [os.path.join(folder, subfolder) for subfolder in system.subfolders]
                yield from (os.path.join(place, name) for place in inner if self.disk.is_folder(place))

        yield from within(self._folders(asker))
        restricted = bool(asker and asker.elf.no_default_folders)
        for path in system.cache.get(name, ()):
            unsupported = "glibc-hwcaps" in path and not any(s and s in path for s in system.subfolders)
            if not unsupported and not (restricted and path.startswith(tuple(f"{f}/" for f in system.default_folders))):
                yield system.root + path
        yield from within(system.root + folder for folder in ([] if restricted else system.default_folders))

    def _bind(self, fresh: list[Loaded], closure: list[Loaded], events: list[Event]) -> list[Event]:
        """Versions, then symbols. Each is looked at only if all before it went well, so that one cause is one event."""
        if not any(event.kind in FATAL for event in events):
            events += [event for loaded in fresh for event in _missing_versions(loaded, self.names)]
        if any(event.kind in (*FATAL, ASSUMED) for event in events):
            return events
        providers = [loaded.elf for loaded in dict.fromkeys([*self.scope, *closure])]
        no_driver = any(needed is None for loaded in closure for needed in loaded.needs.values())
        for loaded in fresh:
            unbound = []
            for name, version in self._unbound(loaded, providers):
                text = name.decode(errors="surrogateescape")
                excused = (no_driver and runtimes.DRIVER_SYMBOL.match(text)) or (
                    not self.executable and _PYTHON_SYMBOL.match(text)
                )
                if not excused:
                    unbound.append(text + (version and f"@{version}"))
            if unbound:
                events.append(Event(SYMBOLS, loaded.chain, details=tuple(sorted(unbound))))
        return events

    def _unbound(self, loaded: Loaded, providers: list[Elf]) -> list[tuple[bytes, str]]:
        """`Elf.defines`, for whole sets at once."""
        plain = {name for name, version, _ in loaded.elf.imports if not version} - self.visible
        versioned = {(name, version) for name, version, _ in loaded.elf.imports if version and name not in self.visible}
        for elf in providers:
            if not (plain or versioned):
                break
            exports = elf.exports
            plain -= plain & exports.default
            versioned = {symbol for symbol in versioned - exports.versioned if symbol[0] not in exports.unversioned}
        return [*((name, "") for name in plain), *versioned]


def _missing_versions(loaded: Loaded, names: Mapping[str, Loaded]) -> Iterator[Event]:
    lacking: dict[str, list[str]] = {}
    for library, version, weak in loaded.elf.version_needs:
        provider = loaded.needs.get(library) or names.get(library)
        if not provider:
            continue
        # A provider with no versions of its own passes this check. But if it has no version table at all, the loader
        # aborts on an assertion when it binds a symbol there.
        fatal = not provider.elf.has_symbol_versions and any(
            (wanted, source) == (version, library) and provider.elf.defines(name)
            for name, wanted, source in loaded.elf.imports
        )
        if fatal or (not weak and provider.elf.versions and version not in provider.elf.versions):
            lacking.setdefault(provider.path, []).append(version)
    for path, versions in lacking.items():
        offered = names[path].elf.versions if path in names else set()
        newest = max(versions, key=version_key)
        family = [version for version in offered if version.rstrip("0123456789.") == newest.rstrip("0123456789.")]
        yield Event(VERSION, loaded.chain, newest, path, (max(family, key=version_key, default="none of that name"),))
