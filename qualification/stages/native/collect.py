"""Opens every library in a model of the loader, and records what would happen."""

import contextlib
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from qualification.core import runtimes
from qualification.core.folder import Recorder
from qualification.core.importing import Imported, import_modules
from qualification.core.session import Session
from qualification.core.subject import Subject
from qualification.io.hashing import default_jobs, sha256_file
from qualification.io.messages import InputError
from qualification.stages.native import discover, host, plugins, records, symbols
from qualification.stages.native.config import Config
from qualification.stages.native.discover import Candidate
from qualification.stages.native.linker import fatbin, loader
from qualification.stages.native.linker.elf import Elf
from qualification.stages.native.linker.loader import Disk, Load, Process
from qualification.stages.native.linker.system import version_key
from qualification.stages.native.records import CACHE, ENVIRONMENT, HOOK, IMPORTED, INTERPRETER, Audit, Library, Opened

SYMBOLS_TO_EXPLAIN = 8
_NO_HOOKS = {"LD_PRELOAD": ""}


def describe(config: Config, subject: Subject) -> list[str]:
    where = ", ".join(config.paths) or f"the environment of {subject.python}"
    return [f"predict the loading of every library in {where}, and in this run's JIT caches"]


def collect(config: Config, session: Session, out: Recorder) -> None:
    system, target = host.target_of(config, session)
    disk, pool = Disk(system), ThreadPoolExecutor(default_jobs())
    try:
        listed, empty = discover.listed(config, session.base)
        cached = discover.cached(session) if target.is_host else []
        around = discover.environment(session.interpreter) if not config.paths or cached else []
        # Hashing runs beside the analysis, and the largest file takes longest.
        early = {os.path.realpath(c.path) for c in [*listed, *cached, *([] if config.paths else around)]}
        digests = {
            path: pool.submit(sha256_file, path)
            for path in sorted(filter(os.path.isfile, early), key=os.path.getsize, reverse=True)
        }

        executable = session.interpreter.executable if target.is_host else None
        base, inherited = host.new_process(config, session, disk, target), host.inherited_hooks(session, target)
        loads = {}
        if executable:
            loads[Candidate(inherited[0] if inherited else executable, HOOK if inherited else INTERPRETER)] = (
                base.start(executable, inherited)
            )
        for hook in host.hooks(config, session):
            loads[Candidate(hook, HOOK)] = host.new_process(config, session, disk, target).start(executable, [hook])

        modules = [*config.preload, *session.imported_modules]
        first = _Preloaded(config, session, base, config.preload if executable else (), out / records.PRELOAD_FOLDER)
        if not (executable and session.imported_modules):
            modules = []
        second = _Preloaded(config, session, base, modules, out / records.IMPORTS_FOLDER)
        places = [place for name in session.imported_modules for place in second.places(name)]
        imported = discover.of_modules(session.interpreter, places)
        candidates = discover.distinct([*listed, *cached, *imported, *([] if config.paths else around)])
        spares = _Spares(disk, around)
        loads |= first.open_all([c for c in candidates if c.origin != IMPORTED], spares)
        loads |= second.open_all([c for c in candidates if c.origin == IMPORTED], spares)

        files = {loaded.elf.path: loaded.elf for load in loads.values() for loaded in load.closure}
        files |= {path: loaded.elf for path, loaded in first.process.files.items()}
        digests |= {path: pool.submit(sha256_file, path) for path in files if path not in digests}
        index = {path: number for number, path in enumerate(files)}
        libraries = [_library(config, elf, digests[path]) for path, elf in files.items()]
    finally:
        pool.shutdown(cancel_futures=True)
    helpers = {loaded.elf.path for load in loads.values() if load.succeeds for loaded in load.closure[1:]}
    owners = plugins.owners(loads)
    opened = [_opened(candidate, load, index, helpers, owners.get(candidate, "")) for candidate, load in loads.items()]
    alike = _lookalikes(loads, list(files.values()))
    demangled = symbols.demangle(session, [name for symbol, others in alike.items() for name in (symbol, *others)])
    caches = {name: str(folder) for name, folder in session.subject.caches.items()}
    compilers = {name: session.subject.env[name] for name in ("CC", "CXX") if name in session.subject.env}
    resident = [index[path] for path in first.process.files]
    audit = Audit(target, list(files), libraries, opened, resident, empty, caches, compilers, demangled, alike)
    out.record(records.AUDIT_FILE, audit, indent=None)


class _Spares:
    """Libraries that another package brings, and that are loaded by the time they are needed if it was imported first."""

    def __init__(self, disk: Disk, environment: Sequence[Candidate]) -> None:
        self._paths = {os.path.basename(candidate.path): candidate.path for candidate in reversed(environment)}
        self._disk = disk

    def offered_to(self, candidate: Candidate) -> dict[str, str]:
        if candidate.origin == CACHE:  # Whatever torch compiles, it loads into a process that has torch.
            return {name: path for name, path in self._paths.items() if "/torch/lib/" in path or "/nvidia/" in path}
        if candidate.origin != ENVIRONMENT:
            return {}
        package = _package(candidate.path)
        with contextlib.suppress(InputError):
            if self._disk.elf(candidate.path).mentions(
                b"PyInit_"
            ):  # An extension has to find its own package's libraries.
                return {name: path for name, path in self._paths.items() if _package(path) != package}
        return self._paths


def _package(path: str) -> str:
    return path.rpartition("-packages/")[2].partition("/")[0]


class _Preloaded:
    """The process after some modules were really imported."""

    def __init__(self, config: Config, session: Session, base: Process, modules: Sequence[str], out: Recorder) -> None:
        self._config, self._session, self._modules, self._out = config, session, modules, out
        self._seen: Imported | None = None
        self.process = base.fork()
        if modules:
            self._seen = import_modules(session, modules, config.timeout, out, env=_NO_HOOKS)
            self.process.adopt(self._seen.mapped if self._seen else ())

    def places(self, module: str) -> list[str]:
        if self._seen and module in self._seen.places:
            return self._seen.places[module]
        # It did not import, which its libraries may explain.
        folders = (
            os.path.join(folder, module.partition(".")[0])
            for folder in (str(self._session.subject.cwd), *self._session.interpreter.path)
        )
        return [folder for folder in folders if os.path.isdir(folder)][:1]

    def open_all(self, candidates: Sequence[Candidate], spares: _Spares) -> dict[Candidate, Load]:
        loads = {
            candidate: self.process.fork().dlopen(candidate.path, spares.offered_to(candidate))
            for candidate in candidates
        }
        doubtful = {name.partition("@")[0] for load in loads.values() for name in _undefined(load)}
        held = [
            name
            for name in sorted(doubtful)
            if any(lib.elf.defines(os.fsencode(name)) for lib in self.process.files.values())
        ]
        if not (self._seen and held):
            return loads
        # Mapped files do not show whether they were loaded with RTLD_GLOBAL, so the real process is asked.
        asked = import_modules(
            self._session, self._modules, self._config.timeout, self._out / "scope", symbols=held, env=_NO_HOOKS
        )
        self.process.visible = frozenset(map(os.fsencode, asked.visible if asked else ()))
        again = [candidate for candidate, load in loads.items() if _undefined(load)]
        return loads | {c: self.process.fork().dlopen(c.path, spares.offered_to(c)) for c in again}


def _undefined(load: Load) -> list[str]:
    return [name for event in load.events if event.kind == loader.SYMBOLS for name in event.details]


def _lookalikes(loads: dict[Candidate, Load], everything: list[Elf]) -> dict[str, list[str]]:
    events = [event for load in loads.values() for event in load.events if event.kind == loader.SYMBOLS]
    names = dict.fromkeys(name.partition("@")[0] for event in events for name in event.details[:SYMBOLS_TO_EXPLAIN])
    return {name: symbols.lookalikes(name, everything) for name in list(names)[: symbols.MAX_SYMBOLS // 4]}


def _library(config: Config, elf: Elf, digest: Future[str]) -> Library:
    code, error = {}, ""
    try:
        code = fatbin.containers(elf)
        targets = " ".join(code).split()
        if code and not all(any(fatbin.runs_on(target, device) for target in targets) for device in config.devices):
            code = fatbin.everywhere(elf)
    except InputError as problem:
        error = str(problem)
    needs = [version for _, version, weak in (elf.version_needs if elf.tags else ()) if not weak]
    glibc = [version.removeprefix("GLIBC_") for version in needs if version.startswith("GLIBC_2")]
    wanted = sorted({name for names in config.exports.values() for name in names})
    return Library(
        sha256=digest.result(),
        size=os.path.getsize(elf.path),
        soname=elf.soname,
        needed=tuple(elf.needed),
        newest_glibc=max(glibc, key=version_key, default=""),
        executable_stack=elf.executable_stack,
        cpu_level=elf.cpu_level,
        runtime=_runtime(elf),
        gpu_code=code,
        gpu_error=error,
        exports=tuple(name for name in wanted if elf.mentions(name.encode()) and elf.defines(name.encode())),
    )


def _opened(candidate: Candidate, load: Load, index: dict[str, int], helpers: set[str], owner: str) -> Opened:
    closure = load.closure
    parents = [
        next((n for n, other in enumerate(closure[:position]) if loaded in other.needs.values()), position)
        for position, loaded in enumerate(closure)
    ]
    helper = bool(closure) and closure[0].elf.path in helpers and not closure[0].elf.mentions(b"PyInit_")
    helper = helper and not candidate.named and candidate.origin != HOOK
    numbers = [index[loaded.elf.path] for loaded in closure]
    return Opened(candidate.path, candidate.origin, numbers, parents, load.events, candidate.cache, helper, owner)


def _runtime(elf: Elf) -> str:
    if kind := runtimes.by_name(elf.soname or elf.path):
        return kind
    for names, kind in (
        ((b"__kmpc_fork_call",), runtimes.KMP_OPENMP),
        ((b"GOMP_parallel", b"omp_get_max_threads"), runtimes.GNU_OPENMP),
    ):
        # Stand-ins that do nothing are harmless, and BLAS libraries have them; a runtime is named as one.
        if "omp" in os.path.basename(elf.path).lower() and any(elf.mentions(s) and elf.defines(s) for s in names):
            return kind
    return ""
