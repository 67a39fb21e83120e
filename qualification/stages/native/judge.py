"""The native verdict."""

import os
from collections import Counter

from qualification.core.facts import LIBRARIES, NOT_SHOWN
from qualification.core.findings import Outcome
from qualification.core.folder import Folder
from qualification.core.importing import import_problem
from qualification.io.messages import count
from qualification.stages.native import loading, policy, records, rules
from qualification.stages.native.config import Config
from qualification.stages.native.linker import loader
from qualification.stages.native.records import CACHE, INTERPRETER, Audit

_UNSEEN = "Libraries that code opens by itself (dlopen) are not in any list of needs, and were not predicted."


def judge(config: Config, folder: Folder) -> Outcome:
    audit = folder.read(records.AUDIT_FILE, Audit)
    ways = policy.reached(audit)
    findings = [rules.NO_LIBRARIES(path, "this path is not there, or holds no library") for path in audit.empty_paths]
    if config.preload and audit.target.is_host:
        what = f"preloading {', '.join(config.preload)}"
        findings += filter(None, [import_problem(folder / records.PRELOAD_FOLDER, rules.PRELOAD_FAILED, what)])
    findings += loading.findings(audit)
    findings += policy.denied(config, audit, ways)
    findings += policy.required(config, ways)
    findings += [finding for way in ways for finding in policy.fitness(config, audit, way)]
    findings += policy.rivals(audit)

    opened = [o for o in audit.opened if o.origin != INTERPRETER]
    loads = sum(o.helper or not any(event.kind in loader.FATAL for event in o.events) for o in opened)
    origins = Counter(o.origin for o in opened)
    loading_all = f"{loads} of {count(len(opened), 'library', 'libraries')} load"
    parts = [loading_all if opened else "only the interpreter's own libraries"]
    parts[0] += "" if audit.target.is_host else f" on {audit.target.machine}"
    parts.append(f"{sum(map(loading.is_strict, opened))} judged strictly, {origins[CACHE]} from JIT caches")
    if config.devices:
        with_code = sum(bool(way.library.gpu_code) for way in ways)
        parts.append(
            f"{with_code} with GPU code, held against {', '.join(f'sm_{device}' for device in config.devices)}"
        )
    hashes = {_portable(way.path): way.library.sha256 for way in sorted(ways, key=lambda way: way.path) if way.scanned}
    facts = LIBRARIES(hashes) | NOT_SHOWN([_UNSEEN])
    return Outcome(findings, "; ".join(parts) if audit.opened else "", facts)


def _portable(path: str) -> str:
    """A name that is the same wherever the environment lies."""
    _, inside, rest = path.rpartition("-packages/")
    return rest if inside else "/".join(path.split(os.sep)[-2:])
