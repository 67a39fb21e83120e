"""Words the loader's events. Each cause is one finding, however many libraries it stops."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator

from qualification.core.catalogue import Rule
from qualification.core.findings import FAIL, WARN, Finding
from qualification.io.messages import count, some
from qualification.stages.native import rules
from qualification.stages.native.linker import loader
from qualification.stages.native.linker.loader import Event
from qualification.stages.native.records import CACHE, ENVIRONMENT, HOOK, Audit, Opened

_INTEL_LIBRARY = re.compile(r"lib(?:imf|svml|intlc|irng|irc|ifcore\w*)\.so")
_INTEL_SYMBOL = re.compile(r"_*intel_|__svml_|__libm_")
_USE_GNU = 'Build it with GNU compilers (env = { CC = "gcc", CXX = "g++" } under [subject])'


def is_strict(opened: Opened) -> bool:
    return opened.origin != ENVIRONMENT and not opened.helper


def arrow(chain: tuple[str, ...] | list[str], *more: str) -> str:
    return " -> ".join([*map(os.path.basename, chain), *more])


def findings(audit: Audit) -> Iterator[Finding]:
    causes: dict[tuple[str, ...], list[tuple[Opened, Event]]] = defaultdict(list)
    if plugins := [opened for opened in audit.opened if opened.plugin_of]:
        lacking = dict.fromkeys(
            event.name for plugin in plugins for event in plugin.events if event.kind == loader.MISSING
        )
        message = f"optional plug-ins that will not load here: {some((os.path.basename(plugin.path) for plugin in plugins), 12)}"
        yield rules.OPTIONAL_PLUGIN(plugins[0].path, message, actual=f"they need {some(lacking, 12)}")
    for opened in sorted(
        (library for library in audit.opened if not library.plugin_of), key=lambda opened: not is_strict(opened)
    ):
        # A helper that loads with its owner is in order. Only where the plan lists it is its own state of interest.
        if not opened.helper or opened.origin == "listed":
            for event in opened.events:
                causes[_cause(event)].append((opened, event))
    for (kind, *_), cases in causes.items():
        opened, event = cases[0]
        askers = list(
            dict.fromkeys(e.chain[-1] if e.chain else o.path for o, e in cases if is_strict(o) == is_strict(opened))
        )
        if kind == loader.DRIVER:
            yield rules.DRIVER_PROVIDED(askers[0], f"{event.name} is provided by the driver, not checked")
        elif kind in loader.FATAL:
            rule, message, details = _WORDINGS[kind](audit, opened, event)
            stopped = len({case.path for case, _ in cases})
            message += f" ({count(stopped, 'library', 'libraries')} will not load)" if stopped > 1 else ""
            message += " when opened alone; it loads as a dependency of another" if opened.helper else ""
            if opened.origin == CACHE:
                message += f". It was generated in the JIT cache {opened.cache} ({audit.caches[opened.cache]})"
            if opened.origin == HOOK:
                message += ". An LD_PRELOAD hook loads before any import can bring in what it needs"
            yield rule(askers[0], message, FAIL if is_strict(opened) else WARN, also=tuple(askers[1:]), **details)
    if borrowed := [cases[0][1] for (kind, *_), cases in causes.items() if kind == loader.BORROWED]:
        message = f"taken as loaded by importing their own packages first: {some(event.name for event in borrowed)}"
        yield rules.LOAD_ORDER(borrowed[0].chain[-1], message)
    if assumed := [name for kind, name, *_ in causes if kind == loader.ASSUMED]:
        message = f"the target's own {some(assumed)} are not at hand, so versions and symbols were not checked"
        yield rules.NO_SYSROOT(audit.target.machine, message)


def _cause(event: Event) -> tuple[str, ...]:
    if event.kind == loader.SYMBOLS:
        return event.kind, *event.details
    return (
        (event.kind, event.provider) if event.kind in (loader.VERSION, loader.UNLOADABLE) else (event.kind, event.name)
    )


Wording = tuple[Rule, str, dict[str, str]]


def _missing(audit: Audit, opened: Opened, event: Event) -> Wording:
    hint = "Install it, give the library a run path to it, or list the module that loads it in `preload`."
    if _INTEL_LIBRARY.match(event.name):
        hint = (
            f"It is the Intel compiler's runtime. {_USE_GNU} and fresh caches, or put that runtime on LD_LIBRARY_PATH."
        )
    elif opened.origin == CACHE:
        hint = "Clear the cache, or leave `fresh_caches` on, so that it is built against what is installed now."
    if opened.origin == CACHE and audit.compilers:
        hint += " This run had " + ", ".join(f"{name}={value}" for name, value in audit.compilers.items()) + "."
    looked = f"not in {some(event.details, 8)}, nor" if event.details else "not"
    details = {"expected": event.name, "actual": f"{looked} among the system's libraries", "hint": hint}
    return rules.MISSING_LIBRARY, f"{event.name} is not found: {arrow(event.chain, event.name)}", details


def _unloadable(audit: Audit, opened: Opened, event: Event) -> Wording:
    reason = event.details[0]
    chain = [*event.chain, *([event.provider] if event.provider not in ("", *event.chain) else [])]
    rule = rules.WRONG_MACHINE if "built for" in reason else rules.NOT_LOADABLE
    return rule, f"{arrow(chain)} cannot be loaded: {reason}", {"actual": event.provider or opened.path}


def _version(audit: Audit, opened: Opened, event: Event) -> Wording:
    hint = "It was built against a newer copy than the one found first. Check LD_LIBRARY_PATH, or rebuild it here."
    chain = arrow(event.chain, os.path.basename(event.provider))
    details = {"expected": event.name, "actual": f"newest there: {event.details[0]}", "hint": hint}
    return rules.MISSING_VERSION, f"the version {event.name} is not in {event.provider}: {chain}", details


def _symbols(audit: Audit, opened: Opened, event: Event) -> Wording:
    def readable(symbol: str) -> str:
        return audit.demangled.get(symbol, symbol)

    names = [name.partition("@")[0] for name in event.details]
    symbol = next((name for name in names if audit.lookalikes.get(name)), names[0])
    others = audit.lookalikes.get(symbol, [])
    hint = "It was built against another version of a library, or linked without one. Check which copy is found first."
    if others and ("cxx11" in symbol) != ("cxx11" in others[0]):
        wanted = int("cxx11" in others[0])
        hint = f"A C++ ABI mismatch: the two sides use different std::string types. Rebuild it with -D_GLIBCXX_USE_CXX11_ABI={wanted}."
    elif others:
        hint = "The name exists with another signature, so it was built against another release. Rebuild it against this one."
    elif any(map(_INTEL_SYMBOL.match, names)):
        hint = f"These are the Intel compiler's helpers. {_USE_GNU}, or link Intel's runtime."
    elif all(re.match(r"_?Py", name) for name in names):
        hint = "It was built for another version of Python."
    message = f"{count(len(names), 'undefined symbol')} in {arrow(event.chain)}: {some(map(readable, names), 4)}"
    actual = f"defined instead: {some(map(readable, others))}" if others else ""
    return rules.UNDEFINED_SYMBOL, message, {"expected": symbol, "actual": actual, "hint": hint}


_WORDINGS = {
    loader.MISSING: _missing,
    loader.UNLOADABLE: _unloadable,
    loader.VERSION: _version,
    loader.SYMBOLS: _symbols,
}
